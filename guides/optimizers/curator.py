"""The curator as published: one constrained edit to one guide, from one batch of groups."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from guides.format import SHARED, Guides, by_file, guide_of, tool_file
from guides.optimizers import editing
from guides.run.attempts import Agent
from guides.run.history import Edit, Options
from tracebuilder.groups import Attempt, Build, Group
from tracebuilder.runtime.chat import Blocks, Model, ask, bounded
from tracebuilder.runtime.errors import CallFailed, ReplyError
from tracebuilder.runtime.journal import Journal
from tracebuilder.runtime.limits import Limits, room_for_pictures
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.toolbox import Block, labelled, stored_pictures, task_pictures
from tracebuilder.traces import Example, Step

_PROMPTS = Prompts("guides")
_FAILURES_SHOWN = 2
_LOST_SHOWN = 4
_CASES_SHOWN = 3


@dataclass(frozen=True)
class Case:
    """An example with the traces of its group that the curator reads.

    It holds nothing that is unscored or unverified.
    """

    example: Example
    traces: list[tuple[str, Attempt]]
    other_feedback: list[str]

    @property
    def built(self) -> bool:
        return any(isinstance(attempt, Build) for _, attempt in self.traces)

    @classmethod
    def of(cls, example: Example, group: Group, options: Options, tool: str | None) -> "Case":
        traces = traces_shown(group, options, tool)
        told = {attempt.verdict.feedback for _, attempt in traces if attempt.verdict}
        feedback = dict.fromkeys(a.verdict.feedback for a in group.attempts if a.verdict)
        return cls(example, traces, [text for text in feedback if text and text not in told])


def traces_shown(
    group: Group, options: Options, tool: str | None = None
) -> list[tuple[str, Attempt]]:
    """Return the attempts of a group that the curator reads, each after its label.

    For a tool's guide, only attempts that used the tool count.
    """
    shown = [attempt for attempt in group.attempts if attempt.verdict and _uses(attempt, tool)]
    distinct = {attempt.trace.answer: attempt for attempt in shown if attempt.trace}
    failed = [attempt for attempt in distinct.values() if not attempt.passed(options.pass_mark)]
    passed = [attempt for attempt in shown if attempt.passed(options.pass_mark)]
    traces = [
        ("Rollout with a comment" if attempt.total is None else "Failed rollout", attempt)
        for attempt in failed[:_FAILURES_SHOWN]
    ]
    traces += [("Accepted rollout", attempt) for attempt in passed[:1]]
    if group.build and group.build.accepted and _uses(group.build, tool):
        traces.append(("Built trace", group.build))
    return traces


def _uses(attempt: Attempt, tool: str | None) -> bool:
    steps = attempt.trace.steps if attempt.trace else ()
    return tool is None or any(step.tool == tool for step in steps)


class Proposal(BaseModel):
    reason: str = bounded("", characters=300)
    cases: list[int] = bounded([], items=10)
    action: Literal["add", "modify", "delete", "none"]
    section: str = ""
    rules: list[int] = bounded([], items=3)
    text: str = bounded("", characters=400)


@cache
def _form(sections: tuple[str, ...]) -> type[Proposal]:
    """Return a kind of `Proposal` whose schema offers only these sections."""
    section = Field("", json_schema_extra={"enum": list(sections)})
    return create_model("Proposal", __base__=Proposal, section=(str, section))


@dataclass(frozen=True)
class Curator:
    """The curator's model, with all that it is told beside the cases."""

    model: Model
    agent: Agent
    tools: Sequence[Mapping[str, Any]]
    """The name and description of each tool."""
    current: Guides
    """The guides that the rollouts ran under."""
    portable: Callable[[str], str]
    """Rewords a rule so that it suits any agent."""
    keep_facts: bool = False
    """Whether a rule may hold the names and facts of a business."""
    learned: Collection[str] = ()
    """The rules that this run has added."""
    lost: Sequence[Edit] = ()
    """Edits of earlier epochs that lost at the gate."""
    first_calls: Mapping[str | None, int] = field(default_factory=dict)
    """How many of the batch's rollouts began with each tool, or with none."""

    async def propose(
        self,
        guides: Guides,
        tool: str | None,
        cases: Sequence[Case],
        batch: int,
        budget: int | None,
        pictures: Blocks = (),
    ) -> Edit:
        """Ask the model for one edit to a tool's guide, or to the shared guide if `tool` is None.

        The edit's fate is `pending` if code allows it, and otherwise says why it cannot be used.
        `guides` holds the epoch's edits so far.
        """
        name, guide = tool_file(tool) if tool else SHARED, guide_of(guides, tool)
        others = [
            (file, section, rule)
            for file, other in by_file(guides).items()
            if file != name
            for section, rule in other.rules
        ]
        refused = None
        for _ in range(2):
            prompt = _PROMPTS.render(
                "curate",
                curator=self,
                guide=guide,
                tool=tool,
                cases=cases,
                others=others,
                tried={rule for one in by_file(self.current).values() for _, rule in one.rules},
                lost=[edit.new for edit in self.lost if edit.guide == name and edit.new][
                    -_LOST_SHOWN:
                ],
                budget=budget,
                refused=refused,
                with_pictures=bool(pictures),
            )
            try:
                proposal = await ask(
                    self.model,
                    _form(tuple(guide.sections)),
                    prompt,
                    shown=pictures,
                    check=lambda proposal: editing.fault_in(proposal, guide),
                )
            except CallFailed as error:
                # A provider may decline a picture, and the cases still teach without them.
                if pictures and not isinstance(error, ReplyError):
                    return await self.propose(guides, tool, cases, batch, budget)
                return Edit(guide=name, batch=batch, fate="failed", detail=error.note)
            cited = [case.example.id for n, case in enumerate(cases, 1) if n in proposal.cases]
            blank = Edit(guide=name, batch=batch, reason=proposal.reason, examples=tuple(cited))
            edit = editing.edit_of(proposal, guide, blank)
            edit.new = self.portable(edit.new)
            if objection := editing.objection(guide, edit, budget):
                edit.fate, edit.detail = objection
            # Over budget, the curator gets one chance to merge or retire rules instead.
            if edit.fate != "budget":
                break
            refused = edit
        return edit


def case_pictures(
    cases: Sequence[Case], tool: str, journal: Journal, limits: Limits
) -> list[Block]:
    """Return the pictures of a few cases in which the tool returned one.

    Each case has the task's picture, the tool's, and one from another tool.
    Built traces come first, because they show a route that worked.
    """
    candidates = [
        (number, case, trace)
        for number, case in enumerate(cases, 1)
        if (trace := _pictured_trace(case, tool))
    ]
    candidates.sort(key=lambda candidate: not candidate[1].built)
    blocks: list[Block] = []
    limit = room_for_pictures(limits)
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
    """Return the label and the steps to show of the last trace in which the tool gave a picture.

    The steps are the tool's last with a picture, and another tool's if there is one.
    """
    for label, attempt in reversed(case.traces):
        steps = [s for s in (attempt.trace.steps if attempt.trace else ()) if s.pictures_key]
        if own := [step for step in steps if step.tool == tool]:
            return label, [own[-1], *[step for step in steps if step.tool != tool][-1:]]
    return None
