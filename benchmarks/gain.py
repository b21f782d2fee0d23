"""Whether learned guides help a frozen agent, beside other learners with as many rollouts.

Set the models as for `memeagent`, in MEMEAGENT_* variables or memeagent.toml. The judge is `keys`,
and the agent decodes greedily.

Each method's scores are kept by meme in --out as it ends. An interrupted one resumes, and a higher
--limit rolls out only the further memes.
"""

import argparse
import asyncio
import json
import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

from benchmarks.gepa_optimizer import Gepa
from guides.format import Guides
from guides.optimizers import OPTIMIZERS, grpo
from guides.reminders import reminders
from guides.run.estimate import Calls, Workload
from guides.run.harness import Harness, Optimizer
from memeagent import api
from memeagent.datasets import Meme, read_dataset
from memeagent.evaluation.judges import keys_verdict
from memeagent.intervals import interval
from tooling.tables import read_table
from tracebuilder.runtime.errors import BudgetReached, ReplyError
from tracebuilder.runtime.files import json_text, write_atomically
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Task, Trace, Verdict

ANSWER_CHARACTERS = 400
"""Only so much of an answer is scored, or copying every hit would pass."""
WRITTEN = Path(__file__).with_name("written_guides")
EXAMPLE = Path(__file__).parent.parent / "examples" / "learned-guides"
LEARNERS: dict[str, dict[str, Any]] = {
    "ours": {},
    "no-tracebuilder": {"tracebuilder": False},
    "gepa": {"method": "gepa"},
    # It learns from the differences within a group, so it alone samples.
    "tf-grpo": {"method": "tf-grpo", "temperature": 0.7, "group_size": 4},
    "ace": {"method": "ace"},
    "icl": {"method": "icl"},
}
OURS = ("ours", "example")
METHODS = ("start", "start-repeated", "written", "example", *LEARNERS)
_HEADER = (
    "| Method | Scored | Points of 15 | Against `start`, paired | The same, uncapped "
    "| Name and fact | First name right | Rollouts | Tokens to learn | Groups recovered |"
)

Json = dict[str, Any]


@dataclass
class Limited:
    """An optimizer that ends after so many rollouts, validation included."""

    optimizer: Optimizer
    most: int
    used: int = 0

    async def learn(self, harness: Harness) -> None:
        inner, self.used = harness.learner.rollout, len(harness.validation)

        async def rollout(task: Task, guides: Guides, toolbox: Toolbox) -> Trace:
            if self.used >= self.most:
                raise BudgetReached(f"Stopped at {self.most} rollouts.")
            self.used += 1
            return await inner(task, guides, toolbox)

        harness.learner = replace(harness.learner, rollout=rollout)
        await self.optimizer.learn(harness)

    def calls(self, workload: Workload) -> Calls:
        return self.optimizer.calls(workload)


def write_memes(memes: Sequence[Meme], path: Path) -> Path:
    lines = (meme.model_dump_json(exclude={"where", "label"}) + "\n" for meme in memes)
    write_atomically(path, "".join(lines))
    return path


def capped_verdict(meme: Meme, answer: str) -> Verdict:
    """Learners are judged as they will be scored, and told when the cap has cost them points."""
    verdict = keys_verdict(meme, answer[:ANSWER_CHARACTERS])
    if verdict.total == keys_verdict(meme, answer).total:
        return verdict
    told = f"{verdict.feedback} Only the first {ANSWER_CHARACTERS} characters are read."
    return verdict.model_copy(update={"feedback": told})


def with_experiences(guides: Guides, tools: Sequence[str], skip: Collection[str]) -> dict[str, str]:
    """Reminders that hold all of Training-Free GRPO's list, which has no guide for each tool."""
    experiences = guides.shared.sections.get(grpo.SECTION, ())
    listed = "\n- ".join(["Your experiences:", *experiences]) if experiences else ""
    others = reminders(guides, tools, {*skip, *experiences})
    return {after: "\n".join(filter(None, (text, listed))) for after, text in others.items()}


def repetition(method: str) -> AbstractContextManager[object]:
    """A model without tool calls hears the rules of our tool guides again. Two methods hear more.

    `start-repeated` shows what that does without learning. `tf-grpo` would else go unheard.
    """
    if method == "start-repeated":
        return patch("memeagent.explanation.agent.starting_rules", return_value=())
    if method == "tf-grpo":
        return patch("memeagent.explanation.agent.reminders", with_experiences)
    return nullcontext()


def sizes(given: argparse.Namespace, method: str) -> tuple[int, int]:
    """How many memes to learn from, and to validate on.

    Training-Free GRPO ships nothing from an unfinished epoch, so its groups must fit the limit.
    It keeps every update, so it spends as little as it can on validation.
    """
    if method != "tf-grpo":
        return given.memes, given.held_out
    left = given.rollouts - 1 - given.epochs
    return min(given.memes, left // (given.epochs * LEARNERS[method]["group_size"])), 1


async def learn(given: argparse.Namespace, method: str) -> Json:
    """What learning took. For guides that were not learned here, it is known only if saved."""
    saved = given.out / f"{method}.json"
    if saved.exists():
        return dict(json.loads(saved.read_text(encoding="utf-8")))
    if method not in LEARNERS:
        return {}
    known = {**OPTIMIZERS, "gepa": Gepa(given.rollouts)}
    limited = {name: Limited(optimizer, given.rollouts) for name, optimizer in known.items()}
    memes, held_out = sizes(given, method)
    validation = read_dataset(given.data / "validation.jsonl", keyed=True).memes
    held = write_memes(validation[:held_out], given.out / f"{method}-held.jsonl")
    capped = patch("memeagent.evaluation.judges.keys_verdict", capped_verdict)
    with patch.dict(OPTIMIZERS, limited), capped, repetition(method):
        learned = await api.aadapt(
            given.data / "adapt.jsonl",
            given.out / method,
            validation=held,
            limit=memes,
            epochs=given.epochs,
            batch_size=given.batch_size,
            judge_model="keys",
            # Any cap keeps rollouts from being started ahead, which would use up the limit.
            max_calls=10**9,
            **{"temperature": 0, "group_size": 1} | LEARNERS[method],
        )
    summary = learned.summary
    found = {
        "rollouts": sum(one.used for one in limited.values()),
        "tokens": sum(summary["usage"].get(f"{n}_tokens", 0) for n in ("prompt", "completion")),
        "recovered": [summary.get("traces_built", 0), summary.get("all_failure_groups", 0)],
    }
    write_atomically(saved, json_text(found))
    return found


def answer_of(row: Json) -> str | None:
    """An empty or runaway reply is the agent's own fault, and scores nothing. An outage is not."""
    garbled = any(failure.startswith(ReplyError.kind) for failure in row["failures"])
    return "" if garbled else row["explanation"]


def score(meme: Meme, answer: str | None, names: Sequence[str]) -> Json | None:
    if answer is None:
        return None
    uncapped, answer = keys_verdict(meme, answer).total, answer[:ANSWER_CHARACTERS]
    right = {key for spellings in meme.name_keys for key in spellings}
    longest_first = sorted({*names, *right}, key=len, reverse=True)
    first = re.search(rf"\b({'|'.join(map(re.escape, longest_first))})\b", answer)
    verdict = keys_verdict(meme, answer)
    return {
        "points": verdict.total,
        "uncapped": uncapped,
        "both": bool(verdict.scores["both"]),
        "first": bool(first and first[0] in right),
    }


async def evaluate(given: argparse.Namespace, method: str) -> dict[str, Json | None]:
    """Scores of the first memes. Those that have none, as after an outage, are rolled out."""
    folder = given.score_on or given.data
    saved = given.out / f"{folder.name}-{given.split}" / f"{method}.json"
    earlier = json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {}
    scores = {id: one for id, one in earlier.items() if one}
    wanted = read_dataset(folder / f"{given.split}.jsonl", keyed=True).memes[: given.limit]
    if memes := {meme.id: meme for meme in wanted if meme.id not in scores}:
        learned = given.out / method
        using: Json = {
            "start": {},
            "start-repeated": {},
            "written": {"guides": WRITTEN},
            "example": {"guides": EXAMPLE},
            "icl": {"method": "icl", "demonstrations": learned},
        }.get(method, {"guides": learned})
        data = write_memes([*memes.values()], saved.with_name(f"{method}-unscored.jsonl"))
        with repetition(method):
            _, rows = await api.aevaluate(data, judges=["keys"], temperature=0, **using)
        traces = saved.with_name(f"{method}-from-{len(scores)}.jsonl")
        write_atomically(traces, "".join(json.dumps(row) + "\n" for row in rows))
        entries = read_table(folder / "library" / "entries.jsonl", known=["title"])
        names = [row.fields["title"] for row in entries if row.fields.get("kind") == "character"]
        scores |= {row["id"]: score(memes[row["id"]], answer_of(row), names) for row in rows}
        write_atomically(saved, json_text(scores))
    return {meme.id: scores.get(meme.id) for meme in wanted}


def figure(values: Sequence[float], form: str = ".2f") -> str:
    if not values:
        return "–"
    return "{} [{}, {}]".format(*(f"{v:{form}}" for v in (fmean(values), *interval(values))))


def lead(scores: Json, other: Json, part: str = "points") -> str:
    """The paired difference, over the memes that both have scored."""
    pairs = ((one, other.get(id)) for id, one in scores.items())
    return figure([new[part] - old[part] for new, old in pairs if new and old], "+.2f")


def line(method: str, scores: dict[str, Json | None], start: Json, learned: Json) -> str:
    scored = {id: one for id, one in scores.items() if one}
    built, failed = learned.get("recovered", (0, 0))
    cells = [
        method,
        f"{len(scored)}/{len(scores)}",
        figure([one["points"] for one in scored.values()]),
        *(
            lead(scores, start, part) if method != "start" else "–"
            for part in ("points", "uncapped")
        ),
        *(sum(one[part] for one in scored.values()) for part in ("both", "first")),
        learned.get("rollouts", "–"),
        f"{learned['tokens']:,}" if learned else "–",
        f"{built}/{failed}" if method in OURS and learned else "–",
    ]
    return f"| {' | '.join(map(str, cells))} |"


async def table(given: argparse.Namespace) -> None:
    print(_HEADER, "|---" + "|--:" * 9 + "|", sep="\n")
    scores = {}
    for method in dict.fromkeys(["start", *given.only]):
        learned = await learn(given, method)
        scores[method] = await evaluate(given, method)
        print(line(method, scores[method], scores["start"], learned), flush=True)
    if name := next((name for name in OURS if name in scores), None):
        ours = scores.pop(name)
        leads = (f"- {method}: {lead(ours, other)}" for method, other in scores.items())
        print(f"\nThe lead of `{name}`, paired:", *leads, sep="\n")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the three splits and library/")
    parser.add_argument("--out", type=Path, default=Path("out/gain"))
    parser.add_argument("--only", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--score-on", type=Path, help="another set, for the guides unchanged")
    parser.add_argument("--limit", type=int, default=80, help="memes to score")
    parser.add_argument("--rollouts", type=int, default=150, help="each learner's limit")
    parser.add_argument("--memes", type=int, default=48)
    parser.add_argument("--held-out", type=int, default=24)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8)
    asyncio.run(table(parser.parse_args(arguments)))


if __name__ == "__main__":
    main()
