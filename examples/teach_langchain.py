"""Teaching an agent made with LangChain's create_agent, on the shop of learn_sqlite.py.

pip install langchain langchain-openai
export OPENAI_BASE_URL=http://localhost:8000/v1 OPENAI_API_KEY=none
python examples/teach_langchain.py MODEL
"""

import sys
from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from learn_sqlite import EXAMPLES, PROMPT, TEST, create_shop, judge, query, schema

import memeagent

MODEL = sys.argv[1]


def make_agent(tools: list[Any], prompt: str) -> Any:
    model = ChatOpenAI(model=MODEL, temperature=0.7, max_tokens=2000, use_responses_api=False)
    return create_agent(model, tools, system_prompt=prompt)


create_shop()
learned = memeagent.learn(
    agent=make_agent,
    tools=[schema, query],
    examples=EXAMPLES,
    test=TEST,
    judge=judge,
    prompt=PROMPT,
    model=ChatOpenAI(model=MODEL, max_tokens=2000, use_responses_api=False),
    out="example-langchain-guides",
    epochs=1,
    group_size=2,
)
print("On {n} new questions: {before} before, {after} after.".format(**learned.summary["test"]))

agent = make_agent(*memeagent.apply_guides(learned.guides, [schema, query], PROMPT))
question = EXAMPLES[0]["question"]
print(agent.invoke({"messages": [question]})["messages"][-1].text)
