"""`evaluate` for a caller's own agent, which is given as `learn` takes it."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel

from guides.format import Guides, named_for, to_files, warn_of_strays
from guides.run.folder import digest, open_run
from memeagent.agent.agent import GuidesLike, given_guides
from memeagent.evaluation.figures import judge_figures
from memeagent.evaluation.judges.function import JudgeFunction
from memeagent.evaluation.passes import Pass, make_passes
from memeagent.evaluation.seen import Marks, report_apart, warn_of_seen
from memeagent.learning.given_roles import GivenRoles
from memeagent.learning.logs import Source
from memeagent.learning.own_agent import PASS_MARK, PROMPT, MakeAgent
from memeagent.learning.unseen_examples import read_examples
from memeagent.settings import Settings, model_name
from tracebuilder.groups import Attempt
from tracebuilder.runtime.concurrency import Progress
from tracebuilder.runtime.errors import Outage
from tracebuilder.runtime.meter import Meter
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Example

Json = dict[str, Any]


async def evaluate(
    settings: Settings,
    make: MakeAgent | None,
    scoring: JudgeFunction | BaseChatModel | None,
    source: Source,
    *,
    guides: GuidesLike | None,
    against: GuidesLike | None,
    prompt: str | None,
    limit: int | None,
    progress: Progress,
    **shared: Any,
) -> tuple[Json, list[Json]]:
    """Return a summary and its rows. `shared` is the agent's `remind`, `context` and `store`."""
    given = GivenRoles(settings.chat_models.get("agent"), make, scoring, None)
    given.check_can_score()
    examples = read_examples(source, PASS_MARK, "Example")[:limit]
    sides = [given_guides(settings, guides) or Guides()]
    if against:
        other = None if against == "start" else given_guides(settings, against)
        sides.append(other or Guides())
    shared["purpose"] = PROMPT if prompt is None else prompt
    tools, meter = settings.tools, Meter(concurrency=settings.concurrency or 8)
    names = [tool.name for tool in tools]
    passes: list[tuple[Guides, Pass]] = [(named_for(side, names), {}) for side in sides]
    for side, _ in passes:
        warn_of_strays(side, names)
    agent = given.learner(
        settings.max_rounds, settings.timeout, given_tools=tools, meter=meter, **shared
    )
    judge, marks = given.open_judge(meter), Marks.of_guides(*sides)
    seen = [marks.has_question(example.task) for example in examples]
    warn_of_seen(seen)
    facts = {
        "models": [model_name(one) for one in (given.agent, given.model, given.judge)],
        "agent": [shared["purpose"], shared["remind"], settings.max_rounds],
        "tools": Toolbox(tools).definitions,
        "inputs": [[*map(to_files, sides)], [example.model_dump() for example in examples]],
    }
    folder = settings.home / "unfinished" / digest(facts)
    with open_run(folder, {}) as journal, meter.recording(journal):
        await make_passes(agent, judge, examples, passes, meter, "Examples", progress)
        usage = meter.budget.total
    # A caller's code can change unnoticed, so only an outage is a reason to keep its answers.
    if all(one.failure_kind != Outage.kind for _, found in passes for one in found.values()):
        shutil.rmtree(folder, ignore_errors=True)
    rows = [_row(example, [found for _, found in passes], judge.name) for example in examples]

    def figures(rows: Sequence[Mapping[str, Any]]) -> Json:
        return judge_figures(rows, judge.name, paired=len(sides) > 1)

    summary = {"judge": judge.name, **figures(rows), **report_apart(rows, seen, figures)}
    return summary | {"usage": usage.model_dump()}, rows


def _row(example: Example, passes: Sequence[Pass], judge: str) -> Json:
    first, *others = (_side(found[example.id], judge) for found in passes)
    asked = {"id": example.id, "question": example.task.words, "reference": example.reference}
    return {**asked, **first, "against": others[0] if others else None}


def _side(tried: Attempt, judge: str) -> Json:
    trace, verdict = tried.trace, tried.verdict
    return {
        "answer": trace.answer if trace else None,
        "scores": {judge: {"total": verdict.total}} if verdict else {},
        "feedback": {judge: verdict.feedback} if verdict else {},
        "failures": [tried.failure] if tried.failure else [],
        "steps": [step.model_dump(mode="json") for step in trace.steps] if trace else [],
    }
