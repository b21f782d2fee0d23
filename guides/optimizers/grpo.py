"""Training-Free GRPO: a list of experiences drawn from contrasts within rollout groups."""

import random
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from guides.format import SHARED, Guides
from guides.optimizers import editing
from guides.optimizers.editing import PROMPTS, take
from guides.run.estimate import Calls, Workload
from guides.run.gate import Decision
from guides.run.harness import Harness
from guides.run.history import Edit, Epoch
from tracebuilder.groups import Attempt, Group
from tracebuilder.runtime.chat import ask, bounded, user_message
from tracebuilder.runtime.concurrency import gather, in_order
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.traces import Example

BATCH_SIZE = 50
SECTION = "Experiences"
_LESSONS_PER_GROUP = 2


class Lessons(BaseModel):
    lessons: list[str] = bounded(items=_LESSONS_PER_GROUP, characters=300)


class Operation(BaseModel):
    action: Literal["add", "update", "delete", "none"]
    id: int | None = None
    text: str | None = None


class Operations(BaseModel):
    operations: list[Operation] = bounded(items=12)


async def learn(harness: Harness) -> None:
    """Update the list of experiences batch by batch, and leave the last one in `harness.best`.

    Validation scores are recorded, but this method keeps every update whatever they are.
    """
    size = min(harness.options.batch_size or BATCH_SIZE, len(harness.examples))
    for number in harness.epochs_left:
        shuffled = random.Random(number).sample(harness.examples, len(harness.examples))
        with harness.epoch(number) as epoch:
            guides = harness.best
            for step in range(len(shuffled) // size):
                batch = shuffled[step * size : (step + 1) * size]
                guides = await _step(harness, epoch, guides, batch, step + 1)
            found = await harness.gate(epoch, guides, most_passes=1)
            reason = f"this method keeps every update ({found.reason})"
            epoch.decision = Decision(keep=True, reason=reason, pairs=found.pairs, gain=found.gain)
            harness.best = guides
            epoch.settle("kept")


def calls(work: Workload) -> Calls:
    options = work.options
    steps = options.epochs * max(1, work.examples // (options.batch_size or BATCH_SIZE))
    screenings = 12 if options.screen_baselines else 0
    lessons = work.groups * (options.group_size + 2) + steps * (1 + screenings)
    return [*work.rollouts(options.group_size), ("curator", lessons, 1500)]


async def _step(
    harness: Harness, epoch: Epoch, guides: Guides, batch: Sequence[Example], step: int
) -> Guides:
    experiences = guides.shared.sections.get(SECTION, ())

    async def study(example: Example) -> tuple[Example, Group, list[Operation]]:
        with scope(example.id, example=example.id):
            attempts = await harness.attempts(example, guides, early_stop=False)
            group = Group(example=example.id, attempts=attempts)
            try:
                operations = await _group_update(harness, example, attempts, experiences)
            except CallFailed as error:
                harness.watch("The curator", current_scope().path, error.note)
                return example, group, []
            harness.watch("The curator", current_scope().path, None)
            return example, group, operations

    proposed: list[Operation] = []
    cited: list[Example] = []
    attempts: list[Attempt] = []
    async with in_order(study, batch, limit=2 * harness.concurrency) as results:
        async for example, group, operations in results:
            harness.record(epoch, group)
            proposed += operations
            if operations:
                cited.append(example)
                attempts += group.attempts
    if not proposed:
        return guides
    with scope(f"batch {step}"):
        prompt = PROMPTS.render(
            "grpo_merge",
            harness=harness,
            experiences=experiences,
            operations=[operation.model_dump() for operation in proposed],
        )
        try:
            merged = await ask(harness.teachers.curator, Operations, prompt)
        except CallFailed as error:
            epoch.edits.append(Edit(guide=SHARED, batch=step, fate="failed", detail=str(error)))
            return guides
        for old, new in _changes(merged.operations, experiences):
            edit = Edit(guide=SHARED, batch=step, section=SECTION, old=old, new=new)
            edit.examples = tuple(example.id for example in cited)
            guides = await take(harness, epoch, guides, edit, cited, attempts)
    return guides


def _changes(
    operations: Sequence[Operation], experiences: Sequence[str]
) -> list[tuple[tuple[str, ...], str]]:
    """Return each operation's old and new text. An update of an unknown id is an addition."""
    known = dict(enumerate(experiences, 1))
    deleted = {o.id for o in operations if o.action == "delete" and o.id in known}
    changes: list[tuple[tuple[str, ...], str]] = [
        ((known[number],), "") for number in known if number in deleted
    ]
    for operation in operations:
        text = editing.tidy(operation.text or "")
        if text and operation.action == "add":
            changes.append(((), text))
        elif text and operation.action == "update" and operation.id not in deleted:
            changes.append(((known[operation.id],) if operation.id in known else (), text))
    return changes


async def _group_update(
    harness: Harness, example: Example, attempts: Sequence[Attempt], experiences: Sequence[str]
) -> list[Operation]:
    """Return the operations that one group suggests. If all is right or all wrong, it has none."""
    model, full_marks = harness.teachers.curator, harness.options.full_marks
    scored = [attempt for attempt in attempts if attempt.verdict]
    rewards = [(attempt.total or 0) / full_marks for attempt in scored]
    if not scored or not 0 < sum(rewards) / len(rewards) < 1:
        return []

    async def summarise(number: int, attempt: Attempt) -> str:
        with scope(f"summary {number}"):
            prompt = PROMPTS.render(
                "grpo_summarise", harness=harness, example=example, attempt=attempt
            )
            return (await model.reply([user_message(prompt)])).text

    summaries = await gather(summarise(*pair) for pair in enumerate(scored, 1))
    prompt = PROMPTS.render(
        "grpo_contrast",
        harness=harness,
        example=example,
        rollouts=list(zip(rewards, summaries, strict=True)),
        most=_LESSONS_PER_GROUP,
    )
    if not (lessons := (await ask(model, Lessons, prompt)).lessons[:_LESSONS_PER_GROUP]):
        return []
    prompt = PROMPTS.render(
        "grpo_update", harness=harness, experiences=experiences, lessons=lessons
    )
    return [o for o in (await ask(model, Operations, prompt)).operations if o.action != "none"]
