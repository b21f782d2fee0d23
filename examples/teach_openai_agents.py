"""Teaching an agent made with the OpenAI Agents SDK, on the shop of learn_sqlite.py.

pip install openai-agents langchain-openai
export OPENAI_BASE_URL=http://localhost:8000/v1 OPENAI_API_KEY=none
python examples/teach_openai_agents.py MODEL
"""

import asyncio
import sys
from typing import Any

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    function_tool,
)
from langchain_openai import ChatOpenAI
from learn_sqlite import EXAMPLES, PROMPT, TEST, create_shop, judge, query, schema
from openai import AsyncOpenAI

import memeagent

MODEL = sys.argv[1]


def make_agent(tools: list[Any], prompt: str) -> Any:
    own = [function_tool(tool.func, description_override=tool.description) for tool in tools]
    settings = ModelSettings(temperature=0.7, max_tokens=2000)

    async def answer(question: str) -> str:
        async with AsyncOpenAI() as client:
            model = OpenAIChatCompletionsModel(MODEL, client)
            agent = Agent(
                "shop", instructions=prompt, tools=own, model=model, model_settings=settings
            )
            # The SDK would send every rollout's trace to OpenAI.
            result = await Runner.run(agent, question, run_config=RunConfig(tracing_disabled=True))
        return result.final_output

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
    out="example-openai-agents-guides",
    epochs=1,
    group_size=2,
)
print("On {n} new questions: {before} before, {after} after.".format(**learned.summary["test"]))

agent = make_agent(*memeagent.apply_guides(learned.guides, [schema, query], PROMPT))
question = EXAMPLES[0]["question"]
print(asyncio.run(agent(question)))
