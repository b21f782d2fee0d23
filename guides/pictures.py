"""What the curator sees of a batch, so that it can write rules about looking."""

from collections.abc import Sequence

from guides.curator import Case
from tracebuilder.journal import Journal
from tracebuilder.pictures import Block, labelled, stored_pictures, task_pictures
from tracebuilder.records import Step

_CASES_SHOWN = 3


def case_pictures(cases: Sequence[Case], tool: str, journal: Journal, limit: int) -> list[Block]:
    """For a few cases in which the tool returned a picture: the task's, that one, and one more.

    Built traces come first, because they show a route that worked.
    """
    candidates = [
        (number, case, trace)
        for number, case in enumerate(cases, 1)
        if (trace := _pictured_trace(case, tool))
    ]
    candidates.sort(key=lambda candidate: not candidate[1].built)
    blocks: list[Block] = []
    for number, case, (label, steps) in candidates[:_CASES_SHOWN]:
        task = task_pictures(case.example.task)[:1]
        if (room := limit - len(task)) < 1:
            break
        if task:
            blocks += [{"type": "text", "text": f"Case {number}, the task:"}, *task]
        for step in sorted(steps[:room], key=lambda step: step.round):
            origin = f"Case {number}, {label.lower()}, round {step.round}, from {step.tool}"
            for picture in stored_pictures(step, journal)[:1]:
                blocks += labelled(origin, picture)
        limit = room - len(steps[:room])
    return blocks


def _pictured_trace(case: Case, tool: str) -> tuple[str, list[Step]] | None:
    """A trace's label, the tool's last step with a picture, and another tool's if there is one."""
    for label, attempt in reversed(case.traces):
        steps = [s for s in (attempt.trace.steps if attempt.trace else ()) if s.pictures_key]
        if own := [step for step in steps if step.tool == tool]:
            return label, [own[-1], *[step for step in steps if step.tool != tool][-1:]]
    return None
