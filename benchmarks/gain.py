"""Whether learned guides help a frozen agent, beside other learners with as many rollouts.

Set the models as for `memeagent`, in MEMEAGENT_* variables or memeagent.toml. The judge is `keys`,
and the agent decodes greedily.

Each method's scores are added to a table in --out as it ends. An interrupted one resumes, and a
higher --limit rolls out only the further memes.
"""

import argparse
import asyncio
import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.gepa_optimizer import Gepa
from guides.format import Guides
from guides.optimizers import OPTIMIZERS, grpo
from guides.reminders import Reminders, reminders
from guides.run.attempts import Agent
from guides.run.estimate import Calls, Workload
from guides.run.harness import Harness, Optimizer
from guides.run.history import Options
from memeagent import load_guides
from memeagent.agent.job import Job
from memeagent.datasets import Meme, read_dataset
from memeagent.evaluation import FULL_MARKS, demonstrations
from memeagent.evaluation.explanations import EVAL_METHODS, EvalOptions
from memeagent.evaluation.explanations import evaluate as evaluate_explanations
from memeagent.evaluation.judges.keys import KeysJudge, keys_verdict
from memeagent.intervals import interval
from memeagent.learning.adapt import adapt, read_splits
from memeagent.learning.plan import Plan
from memeagent.learning.skills import Explaining
from memeagent.settings import load_settings
from memeagent.starting_guides import starting_rules
from tooling.tables import read_table
from tracebuilder.runtime.budget import Caps
from tracebuilder.runtime.errors import BudgetReached
from tracebuilder.runtime.files import write_atomically
from tracebuilder.runtime.prompts import to_json
from tracebuilder.traces import Example, Task, Trace, Verdict

ANSWER_CHARACTERS = 400
"""How much of an answer is scored. Without a limit, copying every hit would pass."""
WRITTEN = Path(__file__).with_name("written_guides")
EXAMPLE = Path(__file__).parent.parent / "examples" / "learned-guides"
LEARNERS: dict[str, dict[str, Any]] = {
    "ours": {},
    "no-tracebuilder": {"tracebuilder": False},
    "gepa": {"method": "gepa"},
    "tf-grpo": {"method": "tf-grpo", "group_size": 4},
    "ace": {"method": "ace"},
    "icl": {"method": "icl"},
}
OURS = ("ours", "example")
METHODS = ("start", "written", "example", *LEARNERS)
_HEADER = (
    "| Method | Scored | Points of 15 | Against `start`, paired | The same, uncapped "
    "| Name and fact | First name right | Rollouts | Tokens to learn | Groups recovered |"
)

Json = dict[str, Any]


@dataclass
class LimitedAgent:
    """An agent that ends the run once it has made so many rollouts."""

    agent: Agent
    most: int
    used: int

    def __getattr__(self, name: str) -> Any:
        return getattr(self.agent, name)

    async def rollout(self, task: Task, guides: Guides) -> Trace:
        if self.used >= self.most:
            raise BudgetReached(f"Stopped at {self.most} rollouts.")
        self.used += 1
        return await self.agent.rollout(task, guides)


@dataclass
class LimitedOptimizer:
    """An optimizer that ends after so many rollouts, validation included."""

    optimizer: Optimizer
    most: int
    agent: LimitedAgent | None = None

    async def learn(self, harness: Harness) -> None:
        started = len(await harness.validator.baseline())
        harness.agent = self.agent = LimitedAgent(harness.agent, self.most, used=started)
        await self.optimizer.learn(harness)

    def calls(self, workload: Workload) -> Calls:
        return self.optimizer.calls(workload)


class CappedKeysJudge(KeysJudge):
    """The keys judge on an answer's start. It tells a learner when the cap has cost it points."""

    async def __call__(self, example: Example, answer: str) -> Verdict:
        verdict = keys_verdict(example.rubric, answer[:ANSWER_CHARACTERS])
        if verdict.total == keys_verdict(example.rubric, answer).total:
            return verdict
        told = f"{verdict.feedback} Only the first {ANSWER_CHARACTERS} characters are read."
        return verdict.model_copy(update={"feedback": told})


def with_experiences(guides: Guides, tools: Sequence[str]) -> Reminders:
    """Return reminders that hold all of Training-Free GRPO's list, which names few tools."""
    experiences = guides.shared.sections.get(grpo.SECTION, ())
    listed = "\n- ".join(["Your experiences:", *experiences]) if experiences else ""
    others = reminders(guides, tools, skip={*starting_rules(), *experiences})
    return Reminders(
        f"{others.after_request}\n{listed}".strip(),
        {tool: f"{text}\n{listed}".strip() for tool, text in others.after_result.items()},
    )


async def explain_with_experiences(job: Job) -> Trace:
    return await EVAL_METHODS["agent"](replace(job, remind=with_experiences))


METHODS_OF_AGENT = {**EVAL_METHODS, "tf-grpo": explain_with_experiences}


def write_memes(memes: Sequence[Meme], path: Path) -> Path:
    lines = (meme.model_dump_json(exclude={"where", "label"}) + "\n" for meme in memes)
    write_atomically(path, "".join(lines))
    return path


def saved_rows(path: Path, method: str | None = None) -> list[Json]:
    """Return the rows of a table in --out, or only those of one method."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        rows = [
            {k: v if k in ("method", "meme") else int(v) for k, v in row.items()}
            for row in csv.DictReader(file)
        ]
    return [row for row in rows if method in (None, row["method"])]


def add_rows(path: Path, new: Iterable[Json]) -> None:
    if rows := [*saved_rows(path), *new]:
        text = io.StringIO()
        table = csv.DictWriter(text, [*rows[0]], lineterminator="\n")
        table.writeheader()
        table.writerows(rows)
        write_atomically(path, text.getvalue())


def sizes(given: argparse.Namespace, method: str) -> tuple[int, int]:
    """Return the numbers of memes to learn from and to validate on.

    Training-Free GRPO ships nothing from an unfinished epoch, so its groups must fit the limit.
    It keeps every update, so it spends as little as it can on validation.
    """
    if method != "tf-grpo":
        return given.memes, given.held_out
    left = given.rollouts - 1 - given.epochs
    return min(given.memes, left // (given.epochs * LEARNERS[method]["group_size"])), 1


async def learn(given: argparse.Namespace, method: str) -> Json:
    """Return what learning took. For guides that were not learned here, it may be unknown."""
    table = given.out / "learning.csv"
    if (saved := saved_rows(table, method)) or method not in LEARNERS:
        return saved[0] if saved else {}
    memes, held_out = sizes(given, method)
    skill = Explaining(CappedKeysJudge(), METHODS_OF_AGENT.get(method, EVAL_METHODS["agent"]))
    validation = skill.read(given.data / "validation.jsonl", (), held_out)
    held = write_memes(validation, given.out / f"{method}-held.jsonl")
    splits = read_splits(skill, given.data / "adapt.jsonl", held, (), memes)
    cost = {"method": method, "rollouts": 0, "tokens": 0, "recovered": 0, "failed": 0}
    if method == "icl":
        demonstrations.save(splits.train, given.out / method)
    else:
        options = Options(
            epochs=given.epochs,
            batch_size=given.batch_size,
            pass_mark=FULL_MARKS,
            **{"group_size": 1} | LEARNERS[method],
        )
        inner = Gepa(given.rollouts) if method == "gepa" else OPTIMIZERS[options.method]
        limited = LimitedOptimizer(inner, given.rollouts)
        # Training-Free GRPO learns from the differences within a group, so it alone samples.
        settings = load_settings(judge_model="keys", temperature=0.7 if method == "tf-grpo" else 0)
        plan = Plan(given.out / method, options, limited, Caps())
        summary = (await adapt(settings, plan, skill, splits)).summary
        cost |= {
            "rollouts": limited.agent.used if limited.agent else 0,
            "tokens": summary["usage"]["prompt_tokens"] + summary["usage"]["completion_tokens"],
            "recovered": summary["traces_built"],
            "failed": summary["all_failure_groups"],
        }
    add_rows(table, [cost])
    return cost


def score(meme: Meme, row: Json, names: Sequence[str]) -> Json:
    """Return the table's figures for a row that `eval` has scored."""
    right = {key for spellings in meme.name_keys for key in spellings}
    longest_first = sorted({*names, *right}, key=len, reverse=True)
    pattern = rf"\b({'|'.join(map(re.escape, longest_first))})\b"
    first = re.search(pattern, row["explanation"][:ANSWER_CHARACTERS])
    scores = row["scores"][CappedKeysJudge.name]
    return {
        "points": int(scores["total"]),
        "uncapped": int(keys_verdict(meme, row["explanation"]).total),
        "both": int(scores["both"] > 0),
        "first": int(bool(first and first[0] in right)),
    }


async def evaluate(given: argparse.Namespace, method: str) -> dict[str, Json | None]:
    """Return the scores of the first memes. Any without one, as after an outage, is rolled out."""
    folder = given.score_on or given.data
    table = given.out / f"{folder.name}-{given.split}.csv"
    wanted = read_dataset(folder / f"{given.split}.jsonl", keyed=True).memes[: given.limit]
    done = {row["meme"] for row in saved_rows(table, method)}
    if memes := {meme.id: meme for meme in wanted if meme.id not in done}:
        guides = {"start": None, "icl": None, "written": WRITTEN, "example": EXAMPLE}
        options = EvalOptions(
            write_memes([*memes.values()], given.out / f"{table.stem}-{method}-unscored.jsonl"),
            method=method if method in METHODS_OF_AGENT else "agent",
            judges=[CappedKeysJudge()],
            guides=load_guides(guides.get(method, given.out / method)),
            demonstrations=given.out / method if method == "icl" else None,
        )
        settings = load_settings(temperature=0)
        _, rows = await evaluate_explanations(settings, options, methods=METHODS_OF_AGENT)
        traces = given.out / f"{table.stem}-{method}-from-{len(done)}.jsonl"
        write_atomically(traces, "".join(to_json(row) + "\n" for row in rows))
        entries = read_table(folder / "library" / "entries.jsonl", known=["title"])
        names = [row.fields["title"] for row in entries if row.fields.get("kind") == "character"]
        add_rows(
            table,
            (
                {"method": method, "meme": row["id"], **score(memes[row["id"]], row, names)}
                for row in rows
                if row["scores"]
            ),
        )
    scores = {row["meme"]: row for row in saved_rows(table, method)}
    return {meme.id: scores.get(meme.id) for meme in wanted}


def figure(values: Sequence[float], form: str = ".2f") -> str:
    if not values:
        return "–"
    return "{} [{}, {}]".format(*(f"{v:{form}}" for v in (fmean(values), *interval(values))))


def lead(scores: Json, other: Json, part: str = "points") -> str:
    """Return the paired difference, over the memes that both have scored."""
    pairs = ((one, other.get(id)) for id, one in scores.items())
    return figure([new[part] - old[part] for new, old in pairs if new and old], "+.2f")


def line(method: str, scores: dict[str, Json | None], start: Json, learned: Json) -> str:
    scored = {id: one for id, one in scores.items() if one}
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
        f"{learned['recovered']}/{learned['failed']}" if method in OURS and learned else "–",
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
