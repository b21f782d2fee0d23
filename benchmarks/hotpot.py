"""Teaching an agent that was written without memeagent, and scoring it before and after.

Set OPENAI_BASE_URL and OPENAI_API_KEY. Answers are kept in --out, so an interrupted run resumes.
"""

import argparse
import asyncio
import json
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import memeagent
from benchmarks import data
from benchmarks.hotpot_agent import PROMPT, chat, exact_match, f1, make_agent, searcher
from memeagent.intervals import interval
from tracebuilder.runtime.concurrency import in_order
from tracebuilder.runtime.files import json_text, write_atomically

STAGES = ("before", "learn", "after")


async def teach(given: argparse.Namespace, search: Any) -> None:
    def examples(split: str, count: int) -> list[dict[str, Any]]:
        return [
            row | {"reference": row["answer"]} for row in data.rows(f"hotpotqa/{split}")[:count]
        ]

    agent, teacher = partial(make_agent, given.model), chat(given.teacher or given.model)
    await memeagent.alearn(
        teacher, [search], examples("adapt", given.examples), agent=agent, prompt=PROMPT,
        judge=lambda question, answer, reference: f1(answer, reference),
        validation=examples("validation", given.held_out), out=given.out / "guides",
        epochs=1, group_size=1, timeout=3600, concurrency=given.concurrency,
    )  # fmt: skip


async def answer(given: argparse.Namespace, agent: Any, saved: Path) -> None:
    answers = json.loads(saved.read_text("utf-8")) if saved.exists() else {}

    async def one(row: dict[str, Any]) -> None:
        state = await agent.ainvoke({"messages": [row["question"]]})
        answers[row["id"]] = state["messages"][-1].text
        write_atomically(saved, json_text(answers))

    rows = [row for row in data.rows("hotpotqa/test")[: given.limit] if row["id"] not in answers]
    async with in_order(one, rows, limit=given.concurrency) as done:
        async for _ in done:
            pass


def report(given: argparse.Namespace) -> None:
    def figure(values: list[float], form: str) -> str:
        return "{} [{}, {}]".format(*(f"{v:{form}}" for v in (fmean(values), *interval(values))))

    def contains(answer: str, reference: str) -> float:
        return float(reference.casefold() in answer.casefold())

    rows = data.rows("hotpotqa/test")[: given.limit]
    arms = [json.loads((given.out / f"{s}.json").read_text("utf-8")) for s in ("before", "after")]
    print(f"| {len(rows)} questions | Before | After | Paired difference |\n|---|--:|--:|--:|")
    for name, score in ("Exact match", exact_match), ("F1", f1), ("Holds the answer", contains):
        old, new = ([score(arm[row["id"]], row["answer"]) for row in rows] for arm in arms)
        gains = [after - before for before, after in zip(old, new, strict=True)]
        print(f"| {name} | {figure(old, '.2f')} | {figure(new, '.2f')} | {figure(gains, '+.2f')} |")


async def run(given: argparse.Namespace) -> None:
    search = searcher(data.rows("hotpotqa/library/entries"))
    if "before" in given.only:
        await answer(given, make_agent(given.model, [search], PROMPT), given.out / "before.json")
    if "learn" in given.only:
        await teach(given, search)
    if "after" in given.only:
        tools, prompt = memeagent.apply_guides(given.out / "guides", [search], PROMPT)
        await answer(given, make_agent(given.model, tools, prompt), given.out / "after.json")
        report(given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--teacher", help="builds, verifies and curates; by default the model")
    parser.add_argument("--out", type=Path, default=Path("out/hotpot"))
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--examples", type=int, default=10)
    parser.add_argument("--held-out", type=int, default=10)
    parser.add_argument("--limit", type=int, default=60, help="test questions")
    parser.add_argument("--concurrency", type=int, default=12)
    asyncio.run(run(parser.parse_args()))


if __name__ == "__main__":
    main()
