"""Exported guides in a plain tool-calling loop. It needs only the `openai` package.

memeagent guides export --format json --out agent.json
export OPENAI_BASE_URL=http://localhost:8000/v1 OPENAI_API_KEY=none
python examples/openai_loop.py MODEL examples/memes/trolley.png agent.json
"""

import base64
import json
import mimetypes
import sys
from pathlib import Path

from openai import OpenAI

ENTRIES = Path(__file__).parent / "library" / "entries.jsonl"
ROUNDS = 5


def text_search(query: str = "", pictures: bool = False, id: str = "") -> str:
    entries = map(json.loads, ENTRIES.read_text(encoding="utf-8").splitlines())
    texts = [f"[{entry['id']}] {entry['title']}: {entry['text']}" for entry in entries]
    if id:
        return next((text for text in texts if text.startswith(f"[{id}]")), "No such id.")
    words = query.lower().split()
    return max(texts, key=lambda text: sum(word in text.lower() for word in words))


# Add image_search and crop here, and the model is offered them too.
FUNCTIONS = {"text_search": text_search}


def run_tool(name: str, arguments: str) -> str:
    try:
        return f"<data>\n{FUNCTIONS[name](**json.loads(arguments))}\n</data>"
    except (KeyError, TypeError, ValueError) as error:
        return f"The call was not valid: {error!r}"


def main(model: str, meme: str, exported: str) -> None:
    agent = json.loads(Path(exported).read_text(encoding="utf-8"))
    tools = [tool for tool in agent["tools"] if tool["function"]["name"] in FUNCTIONS]
    data = base64.b64encode(Path(meme).read_bytes()).decode("ascii")
    url = f"data:{mimetypes.guess_type(meme)[0]};base64,{data}"
    picture = {"type": "image_url", "image_url": {"url": url}}
    messages = [
        {"role": "system", "content": agent["system_prompt"]},
        {"role": "user", "content": [picture, {"type": "text", "text": "Explain this meme."}]},
    ]
    client = OpenAI()
    for used in range(ROUNDS + 1):
        completion = client.chat.completions.create(
            model=model,
            messages=messages,
            tools=tools,
            tool_choice="auto" if used < ROUNDS else "none",
            max_completion_tokens=2000,
        )
        reply = completion.choices[0].message
        if not reply.tool_calls:
            print(reply.content)
            return
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = run_tool(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    sys.exit("The model never stopped calling tools.")


if __name__ == "__main__":
    main(*sys.argv[1:])
