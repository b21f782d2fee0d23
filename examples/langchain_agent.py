"""memeagent's guides in a LangChain agent that has a tool of its own.

pip install langchain langchain-openai
export OPENAI_BASE_URL=http://localhost:8000/v1 OPENAI_API_KEY=none
python examples/langchain_agent.py MODEL examples/memes/trolley.png [GUIDES]
"""

import base64
import json
import mimetypes
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import memeagent

ENTRIES = Path(__file__).parent / "library" / "entries.jsonl"


def look_up(keywords: str) -> str:
    """Look up a meme format or a phrase in our glossary."""
    entries = map(json.loads, ENTRIES.read_text(encoding="utf-8").splitlines())
    texts = [f"{entry['title']}: {entry['text']}" for entry in entries]
    words = keywords.lower().split()
    return max(texts, key=lambda text: sum(word in text.lower() for word in words))


def main(model: str, meme: str, guides: str | None = None) -> None:
    tools, prompt = memeagent.apply_guides(
        memeagent.load_guides(guides),
        [look_up],
        "You explain memes for our support team.",
        names={"text_search": "look_up"},
    )
    chat = ChatOpenAI(model=model, max_tokens=2000, use_responses_api=False)
    agent = create_agent(chat, tools, system_prompt=prompt)

    data = base64.b64encode(Path(meme).read_bytes()).decode("ascii")
    picture = {"type": "image", "base64": data, "mime_type": mimetypes.guess_type(meme)[0]}
    question = {"role": "user", "content": [picture, {"type": "text", "text": "Explain this."}]}
    state = agent.invoke({"messages": [question]}, {"recursion_limit": 12})
    print(state["messages"][-1].text)


if __name__ == "__main__":
    main(*sys.argv[1:])
