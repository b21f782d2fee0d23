"""ACE: a playbook that grows by reflecting on one example at a time."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from guides.format import SHARED, Guides, with_guide
from guides.optimizers import editing
from guides.optimizers.editing import PROMPTS, take
from guides.run.estimate import Calls, Workload
from guides.run.harness import Harness
from guides.run.history import Edit, Epoch
from tracebuilder.groups import Attempt, Group
from tracebuilder.runtime.chat import ask, bounded
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.journal import current_scope, scope
from tracebuilder.traces import Example

SECTIONS = ("strategies", "formulas", "code", "mistakes", "heuristics", "context clues", "other")
_PREFIX = "Playbook: "


class Tag(BaseModel):
    bullet: int
    tag: Literal["helpful", "harmful", "neutral"]


class Reflection(BaseModel):
    error: str = bounded(characters=300)
    cause: str = bounded(characters=300)
    right_approach: str = bounded(characters=300)
    lesson: str = bounded(characters=300)
    tags: list[Tag] = bounded([], items=8)


class Addition(BaseModel):
    section: str = bounded(characters=20)
    text: str = bounded(characters=400)


class Additions(BaseModel):
    additions: list[Addition] = bounded(items=3)


@dataclass
class _Playbook:
    """The guides so far, with how often each bullet was tagged helpful, harmful or neutral."""

    guides: Guides
    tags: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def bullets(self) -> list[tuple[str, str, int, int]]:
        """Each bullet's section, text, and helpful and harmful counts."""
        return [
            (
                name.removeprefix(_PREFIX),
                rule,
                self.tags[rule, "helpful"],
                self.tags[rule, "harmful"],
            )
            for name, rule in self.guides.shared.rules
            if name.startswith(_PREFIX)
        ]

    @property
    def statistics(self) -> dict[str, int]:
        counts = [(helpful, harmful) for _, _, helpful, harmful in self.bullets]
        return {
            "strong": sum(helpful > 5 and harmful < 2 for helpful, harmful in counts),
            "problematic": sum(harmful >= max(helpful, 1) for helpful, harmful in counts),
            "unused": counts.count((0, 0)),
        }


async def learn(harness: Harness) -> None:
    """Grow a playbook example by example, and leave its best version in `harness.best`.

    A version that loses at the gate is not rolled back: the next epoch goes on from it.
    """
    playbook = _Playbook(harness.best)
    for number in harness.epochs_left:
        with harness.epoch(number) as epoch:
            for example in harness.examples:
                with scope(example.id, example=example.id):
                    group = await _study(harness, epoch, playbook, example)
                harness.record(epoch, group)
            changed = playbook.guides != harness.best
            if changed and (await harness.gate(epoch, playbook.guides, noise_margin=False)).keep:
                harness.best = playbook.guides
                for earlier in harness.history.epochs:
                    earlier.settle("kept")
    for epoch in harness.history.epochs:
        epoch.settle("gate")


def calls(work: Workload) -> Calls:
    size = work.group_size(early_stop=True)
    screenings = 1 if work.options.screen_baselines else 0
    lessons = work.groups * (size + 1 + screenings)
    return [*work.rollouts(size), ("curator", lessons, 3000)]


async def _study(harness: Harness, epoch: Epoch, playbook: _Playbook, example: Example) -> Group:
    """Try an example until it passes, reflecting between tries, and add what was learned."""
    attempts: list[Attempt] = []
    guides, reflection = playbook.guides, None
    for number in range(1, harness.options.group_size + 1):
        attempts.append(await harness.attempt(example, guides, number))
        passed = attempts[-1].passed(harness.options.pass_mark)
        # The method reflects on a first answer and on wrong ones, but not on a mended one.
        if attempts[-1].verdict and not (passed and reflection):
            reflection = await _reflect(harness, playbook, example, attempts[-1]) or reflection
        if passed:
            break
        if reflection:
            advice = editing.tidy(f"{reflection.error} {reflection.right_approach}")
            hint = Edit(guide=SHARED, batch=0, section="Reflection on your last try", new=advice)
            guides = with_guide(playbook.guides, None, editing.apply(playbook.guides.shared, hint))
    if reflection:
        await _curate(harness, epoch, playbook, example, attempts, reflection)
    return Group(example=example.id, attempts=tuple(attempts))


async def _reflect(
    harness: Harness, playbook: _Playbook, example: Example, attempt: Attempt
) -> Reflection | None:
    prompt = PROMPTS.render(
        "ace_reflect", harness=harness, playbook=playbook, example=example, attempt=attempt
    )
    try:
        reflection = await ask(harness.teachers.curator, Reflection, prompt)
    except CallFailed as error:
        harness.watch("The curator", current_scope().path, error.note)
        return None
    harness.watch("The curator", current_scope().path, None)
    texts = {number: bullet[1] for number, bullet in enumerate(playbook.bullets, 1)}
    playbook.tags.update((texts[t.bullet], t.tag) for t in reflection.tags if t.bullet in texts)
    return reflection


async def _curate(
    harness: Harness,
    epoch: Epoch,
    playbook: _Playbook,
    example: Example,
    attempts: list[Attempt],
    reflection: Reflection,
) -> None:
    step = len(epoch.groups) + 1
    prompt = PROMPTS.render(
        "ace_curate",
        harness=harness,
        playbook=playbook,
        example=example,
        reflection=reflection,
        sections=SECTIONS,
        step=step,
    )
    try:
        reply = await ask(harness.teachers.curator, Additions, prompt)
    except CallFailed as error:
        epoch.edits.append(Edit(guide=SHARED, batch=step, fate="failed", detail=str(error)))
        return
    for addition in (addition for addition in reply.additions if editing.tidy(addition.text)):
        section = addition.section.casefold().replace("_", " ")
        edit = Edit(
            guide=SHARED,
            batch=step,
            section=_PREFIX + (section if section in SECTIONS else "other"),
            new=addition.text,
            reason=reflection.lesson,
            examples=(example.id,),
        )
        playbook.guides = await take(harness, epoch, playbook.guides, edit, [example], attempts)
