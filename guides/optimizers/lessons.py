"""The curator of the default loop: one lesson from a batch's failures, in several wordings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from guides.format import SHARED, TOOL_SECTIONS, Guide, Guides, by_file, guide_of, tool_file
from guides.optimizers import editing
from guides.optimizers.editing import PROMPTS
from guides.optimizers.failures import Case
from guides.optimizers.race import Entrant
from guides.run.harness import Harness
from guides.run.history import Edit, EditFate, History
from tracebuilder.groups import Attempt
from tracebuilder.runtime.chat import ask, bounded
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import CallFailed, ReplyError
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.toolbox import Block, labelled, stored_pictures, task_pictures
from tracebuilder.traces import Example

CASES_SHOWN = 6

_BUILDS_KEPT = 3
_CASES_PICTURED = 3
_LONGEST_WORDING = 500
_LOST_SHOWN = 8
_WORTH_REWORDING: set[EditFate] = {"leak", "pinned", "budget"}


class Wording(BaseModel):
    guide: str
    action: Literal["add", "modify", "delete"]
    section: str = ""
    rules: list[int] = bounded([], items=3)
    text: str = bounded("", characters=_LONGEST_WORDING)


class _Reply(BaseModel):
    reason: str = bounded("", characters=400)
    cases: list[int] = bounded([], items=CASES_SHOWN)
    changes: Literal["calls", "answer"] = "calls"
    wordings: list[Wording]


class Rewording(BaseModel):
    text: str = bounded(characters=_LONGEST_WORDING)


class Conflict(BaseModel):
    reason: str = bounded("", characters=200)
    pinned_rule: int = 0


@cache
def _form(files: tuple[str, ...], most: int) -> type[_Reply]:
    """Return a kind of reply whose schema offers only these guides."""
    guide = Field(json_schema_extra={"enum": list(files)})
    wording = create_model("Wording", __base__=Wording, guide=(str, guide))
    hint = Field(json_schema_extra={"maxItems": most})
    return create_model("Lesson", __base__=_Reply, wordings=(list[wording], hint))


@dataclass(frozen=True)
class Lesson:
    edits: list[Edit]
    """Every wording, the refused ones included."""
    entrants: list[Entrant] = field(default_factory=list)
    cases: Sequence[Case] = ()
    """The failures that it cites, and then the batch's others."""

    @property
    def failed(self) -> bool:
        """Whether the curator's calls failed, which says nothing of what is left to gain."""
        return all(edit.fate == "failed" for edit in self.edits)


@dataclass(frozen=True)
class LeftOver:
    """What one lesson leaves for the next."""

    losers: Sequence[Entrant] = ()
    """Its wordings, if none of them won. The curator sees what the agent did under each."""
    built: Sequence[Case] = ()
    """The failures with a built route that no winning lesson was about."""

    @classmethod
    def of(cls, lesson: Lesson, winner: Entrant | None) -> "LeftOver":
        mended = winner.edit.examples if winner else ()
        built = [
            c for c in lesson.cases if c.group.build and c.route and c.example.id not in mended
        ]
        return cls(() if winner else lesson.entrants, built[:_BUILDS_KEPT])


async def write_lesson(
    harness: Harness, guides: Guides, batch: Sequence[Case], left: LeftOver, number: int
) -> Lesson:
    """Return the curator's lesson. Its entrants are the wordings that passed every screen."""
    fresh = {case.example.id for case in batch}
    failures = [case for case in batch if case.failure]
    failures += [case for case in left.built if case.example.id not in fresh]
    # A failure beside what worked teaches most, and one whose evidence is nowhere least.
    shown = sorted(failures, key=lambda c: (c.group.cause == "not available", c.route is None))
    shown = shown[:CASES_SHOWN]
    losers = [one for one in left.losers if one.edit.fate == "race"]
    read = [(case.example, (*case.group.attempts, case.group.build)) for case in shown]
    read += [(pair.example, (pair.after,)) for one in losers if (pair := one.worst)]
    examples = list({example.id: example for example, _ in read}.values())
    attempts = [one for _, some in read for one in some if one]
    harness.history.epochs[-1].read += [example.id for example in examples]
    tools = [tool["name"] for tool in harness.tool_definitions if harness.options.tool_guides]
    editable = {SHARED: guides.shared} | {tool_file(tool): guide_of(guides, tool) for tool in tools}
    try:
        reply = await _ask(harness, editable, batch, shown, losers, _pictures(harness, shown))
    except CallFailed as error:
        harness.watch("The curator", current_scope().path, error.note)
        return Lesson([Edit(guide=SHARED, batch=number, fate="failed", detail=error.note)])
    cited = [case for place, case in enumerate(shown, 1) if place in reply.cases]

    def blank(guide: str, **more: Any) -> Edit:
        ids = tuple(case.example.id for case in cited)
        return Edit(guide=guide, batch=number, reason=reply.reason, examples=ids, **more)

    if not reply.wordings:
        harness.watch("The curator", current_scope().path, None)
        return Lesson([blank(SHARED, fate="no change")])
    distinct = {one.model_dump_json(): one for one in reply.wordings[: harness.effort.wordings]}
    screen = _Screen(harness, guides, editable, examples, attempts)
    tries = await gather(
        screen.tries(editing.edit_of(wording, editable[wording.guide], blank(wording.guide)), place)
        for place, wording in enumerate(distinct.values(), 1)
    )
    edits = [edit for some in tries for edit in some]
    unchecked = all(edit.fate == "failed" for edit in edits)
    harness.watch("The curator", current_scope().path, edits[0].detail if unchecked else None)
    replays = reply.changes == "answer" and harness.agent.can_replay
    entrants: list[Entrant] = []
    for edit in (edit for edit in edits if edit.fate == "pending"):
        made = editing.edited(guides, edit)
        # Two entrants with the same guides would make the same rollouts side by side.
        if any(made == entrant.guides for entrant in entrants):
            edit.fate, edit.detail = "duplicate", "another wording makes the same guides"
        else:
            entrants.append(Entrant(edit, made, replays and edit.section != TOOL_SECTIONS[0]))
    return Lesson(edits, entrants, [*cited, *(case for case in shown if case not in cited)])


async def _ask(
    harness: Harness,
    editable: dict[str, Guide],
    batch: Sequence[Case],
    shown: Sequence[Case],
    losers: Sequence[Entrant],
    pictures: Sequence[Block],
) -> _Reply:
    def fault(reply: _Reply) -> str | None:
        if any(wording.guide not in editable for wording in reply.wordings):
            return f"guide must be one of {list(editable)}"
        faults = (editing.fault_in(wording, editable[wording.guide]) for wording in reply.wordings)
        return next(filter(None, faults), None)

    edits, worst = harness.history.edits, {id(one.edit): one.worst for one in losers}
    traces = [one.trace for case in batch for one in case.group.attempts if one.trace]
    prompt = PROMPTS.render(
        "lesson",
        agent=harness.agent,
        tools=harness.tool_definitions,
        options=harness.options,
        count=harness.effort.wordings,
        longest=_LONGEST_WORDING,
        guides=editable,
        learned={edit.new: edit.worth for edit in edits if edit.fate in ("kept", "pending")},
        lost=[(edit, worst.get(id(edit))) for edit in [*_lost(harness.history)][-_LOST_SHOWN:]],
        batch=batch,
        causes=Counter(case.group.cause for case in batch if case.group.cause),
        first_calls=Counter(next((s.tool for s in t.steps if s.round), None) for t in traces),
        cases=shown,
        with_pictures=bool(pictures),
    )
    form = _form(tuple(editable), harness.effort.wordings)
    try:
        return await ask(harness.teachers.curator, form, prompt, shown=pictures, check=fault)
    except CallFailed as error:
        if not pictures or isinstance(error, ReplyError):
            raise
    # A provider may decline a picture, and the cases still teach without them.
    return await _ask(harness, editable, batch, shown, losers, ())


def _lost(history: History) -> Iterator[Edit]:
    """Yield the edits that were tried and not kept, unless another wording of theirs was."""
    for epoch in history.epochs:
        won = {edit.batch for edit in epoch.edits if edit.fate in ("kept", "pending")}
        for edit in epoch.edits:
            if edit.fate in ("race", "gate", "strangers") and edit.batch not in won:
                yield edit


def _pictures(harness: Harness, cases: Sequence[Case]) -> list[Block]:
    """Return, for the first cases, the task's picture and the last that each tool gave."""
    blocks: list[Block] = []
    room = harness.pictures_for_curator
    for number, case in enumerate(cases[:_CASES_PICTURED], 1):
        if room > 0 and (task := task_pictures(case.example.task)[:1]):
            blocks += [{"type": "text", "text": f"Case {number}, the task:"}, *task]
            room -= 1
        failed = case.failure.trace.steps if case.failure and case.failure.trace else ()
        last = {step.tool: step for step in (*failed, *(case.route or ())) if step.pictures_key}
        for step in last.values():
            for picture in stored_pictures(step, harness.journal)[: min(1, room)]:
                blocks += labelled(f"Case {number}, from {step.tool}", picture)
                room -= 1
    return blocks


@dataclass(frozen=True)
class _Screen:
    """The checks on a wording, before any rollout is spent on it."""

    harness: Harness
    guides: Guides
    editable: dict[str, Guide]
    examples: Sequence[Example]
    """The examples that the curator has read."""
    attempts: Sequence[Attempt]

    async def tries(self, edit: Edit, place: int) -> list[Edit]:
        """Return the edit with its fate, followed by its one rewording if it was refused."""
        with scope(f"wording {place}"):
            await self._check(edit)
            if edit.fate not in _WORTH_REWORDING:
                return [edit]
            prompt = PROMPTS.render(
                "reword", agent=self.harness.agent, edit=edit, longest=_LONGEST_WORDING
            )
            try:
                reply = await ask(self.harness.teachers.curator, Rewording, prompt)
            except CallFailed:
                return [edit]
            if not editing.is_rule(text := editing.tidy(reply.text)) or text == edit.new:
                return [edit]
            again = edit.model_copy(update={"new": text, "fate": "pending", "detail": ""})
            await self._check(again)
            return [edit, again]

    async def _check(self, edit: Edit) -> None:
        harness, options = self.harness, self.harness.options
        edit.new = harness.portable(edit.new)
        budget = options.shared_budget if edit.guide == SHARED else options.tool_budget
        refusal = editing.objection(self.editable[edit.guide], edit, budget)
        if edit.new and not refusal:
            refusal = next(
                filter(None, await gather([self._leak(edit), self._conflict(edit)])), None
            )
        if refusal:
            edit.fate, edit.detail = refusal

    async def _leak(self, edit: Edit) -> tuple[EditFate, str] | None:
        with scope("screen"):
            leak = await self.harness.screen.objection(edit.new, self.examples, self.attempts)
        if not leak:
            return None
        if leak.failure:
            return "failed", leak.failure
        # The rewording has one try, so it is told of every word at fault.
        unnamed = ", ".join(f'"{words}"' for words in leak.words if f'"{words}"' not in leak)
        return "leak", f"{leak.rstrip('.')}; at fault: {unnamed}" if unnamed else str(leak)

    async def _conflict(self, edit: Edit) -> tuple[EditFate, str] | None:
        """Refuse a rule that tells the agent to do what a pinned rule forbids."""
        guides = by_file(self.guides).values()
        if not (pinned := [r for guide in guides for _, r in guide.rules if r in guide.pinned]):
            return None

        def fault(reply: Conflict) -> str | None:
            is_known = 0 <= reply.pinned_rule <= len(pinned)
            return None if is_known else f"pinned_rule must be from 0 to {len(pinned)}"

        prompt = PROMPTS.render("pinned", pinned=pinned, rule=edit.new)
        try:
            with scope("pinned rules"):
                found = await ask(self.harness.teachers.curator, Conflict, prompt, check=fault)
        except CallFailed as error:
            return "failed", f"{error.note} So it could not be checked against the pinned rules."
        if not found.pinned_rule:
            return None
        return "pinned", f'it goes against the pinned rule "{pinned[found.pinned_rule - 1]}"'
