"""Teaching an agent made with PydanticAI, on the shop of learn_sqlite.py.

pip install "pydantic-ai-slim[openai]" langchain-openai
export OPENAI_BASE_URL=http://localhost:8000/v1 OPENAI_API_KEY=none
python examples/teach_pydantic_ai.py MODEL
"""

import asyncio
import sys
from typing import Any

from langchain_openai import ChatOpenAI
from learn_sqlite import EXAMPLES, PROMPT, TEST, create_shop, judge, query, schema
from pydantic_ai import Agent, Tool
from pydantic_ai.models.openai import OpenAIChatModel

import memeagent

MODEL = sys.argv[1]


def make_agent(tools: list[Any], prompt: str) -> Any:
    agent = Agent(
        OpenAIChatModel(MODEL),
        instructions=prompt,
        tools=[Tool(tool.func, description=tool.description) for tool in tools],
        model_settings={"temperature": 0.7, "max_tokens": 2000},
    )

    async def answer(question: str) -> str:
        async with agent:
            return (await agent.run(question)).output

    return answer


create_shop()
learned = memeagent.learn(
    agent=make_agent,
    tools=[schema, query],
    examples=EXAMPLES,
    test=TEST,
    judge=judge,
    prompt=PROMPT,
    model=ChatOpenAI(model=MODEL, max_tokens=2000, use_responses_api=False),
    out="example-pydantic-ai-guides",
    epochs=1,
    group_size=2,
)
print("On {n} new questions: {before} before, {after} after.".format(**learned.summary["test"]))

agent = make_agent(*memeagent.apply_guides(learned.guides, [schema, query], PROMPT))
question = EXAMPLES[0]["question"]
print(asyncio.run(agent(question)))
