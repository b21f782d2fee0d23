"""A batch's groups: rolled out, diagnosed where they fail, and built on where that helps."""

from collections.abc import Sequence
from dataclasses import dataclass

from guides.format import Guides
from guides.optimizers.rollouts import Rollouts
from guides.run.attempts import attempt
from guides.run.effort import BUILD
from guides.run.harness import Harness
from tracebuilder.builder import Start
from tracebuilder.diagnosis import diagnose, good_steps
from tracebuilder.groups import Attempt, Build, Diagnosis, Group, all_failed, roll_out
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import RoleFailed
from tracebuilder.runtime.journal import scope
from tracebuilder.toolbox import stored_outcomes, task_pictures
from tracebuilder.traces import Example, Step


@dataclass(frozen=True)
class Case:
    """An example, and what happened when the agent was rolled out on it."""

    example: Example
    group: Group
    pass_mark: float

    @property
    def failure(self) -> Attempt | None:
        return self.group.failure(self.pass_mark)

    @property
    def success(self) -> Attempt | None:
        return self.group.success(self.pass_mark)

    @property
    def route(self) -> Sequence[Step] | None:
        """The calls that worked: a passing rollout's, or those of a build that were verified."""
        if (success := self.success) and success.trace:
            return success.trace.steps
        return self.group.build.route if self.group.build else None

    @property
    def shared_steps(self) -> int:
        """How many calls the failure and the route have in common before they part."""
        failed = self.failure.trace.steps if self.failure and self.failure.trace else ()
        pairs = list(zip(failed, self.route or (), strict=False))
        same = [(one.tool, one.arguments) == (other.tool, other.arguments) for one, other in pairs]
        return [*same, False].index(False)

    def having(self, **fields: object) -> "Case":
        return Case(self.example, self.group.model_copy(update=fields), self.pass_mark)


async def run_batch(rollouts: Rollouts, examples: Sequence[Example], guides: Guides) -> list[Case]:
    """Return a case for each example, and record their groups in the epoch."""
    harness, options = rollouts.harness, rollouts.harness.options
    cases = await gather(_diagnosed(rollouts, example, guides) for example in examples)
    wanted = [
        case
        for case in cases
        if options.tracebuilder and all_failed(case.group.attempts, options.pass_mark)
        if case.group.cause == "not found" and harness.teachers.builder_tools(case.example.task)
    ]
    tried = {group.example for group in harness.history.groups if group.build}
    wanted = sorted(wanted, key=lambda case: case.example.id in tried)[: harness.effort.builds]
    rollouts.epoch.spent += BUILD * len(wanted)
    built = await gather(_with_build(harness, case, guides) for case in wanted)
    cases = list({case.example.id: case for case in (*cases, *built)}.values())
    stop = None
    # Every group is recorded before a stop, so that the journal forgets all of the role's failures.
    for case in cases:
        try:
            harness.record(rollouts.epoch, case.group)
        except RoleFailed as error:
            stop = stop or error
    if stop:
        raise stop
    return cases


async def _diagnosed(rollouts: Rollouts, example: Example, guides: Guides) -> Case:
    harness, options = rollouts.harness, rollouts.harness.options
    if logged := harness.logged.get(example.id):
        attempts: tuple[Attempt, ...] = (logged,)
    else:
        attempts = await roll_out(
            lambda number: rollouts.for_group(example, guides, number),
            size=1 if harness.agent.is_greedy else options.group_size,
            pass_mark=options.pass_mark,
            early_stop=options.early_stop,
        )
    case = Case(example, Group(example=example.id, attempts=attempts), options.pass_mark)
    if not (failure := case.failure):
        return case
    shown = task_pictures(example.task)[: harness.pictures_for_curator]
    with scope(example.id, example=example.id), scope("diagnosis"):
        found = await diagnose(harness.teachers.curator, example, failure, shown)
    return case.having(diagnosis=found)


async def _with_build(harness: Harness, case: Case, guides: Guides) -> Case:
    """Build on from the failure's last good step, and have the agent answer from the new steps."""
    example, failure, diagnosis = case.example, case.failure, case.group.diagnosis
    assert failure and failure.trace and diagnosis
    kept = stored_outcomes(good_steps(example, failure.trace), harness.journal)
    with scope(example.id, example=example.id):
        build = await harness.build(example, Start(failure, diagnosis.reason, kept))
        if harness.can_roll_out(example) and (steps := _for_the_agent(build)):
            with scope("from the built steps"):
                agent, judge = harness.agent, harness.teachers.judge
                followed = await attempt(agent, judge, example, guides, steps)
            build = build.model_copy(update={"followed": followed})
    return case.having(build=build, diagnosis=_after(build, diagnosis, case.pass_mark))


def _for_the_agent(build: Build) -> list[Step]:
    """Return an accepted build's steps, or none if a call has a word that only the reference gave.

    The builder's thoughts were written with the reference in hand, so they are left out.
    """
    steps = build.trace.steps if build.accepted and build.trace else ()
    if any(step.guessed for step in steps):
        return []
    return [step.model_copy(update={"thought": ""}) for step in steps]


def _after(build: Build, diagnosis: Diagnosis, pass_mark: float) -> Diagnosis:
    """Return the diagnosis as it stands once the builder has looked for the evidence."""
    claims = build.trace.claims if build.accepted and build.trace else build.verified
    quotes = tuple(claim.quote for claim in claims if claim.kind == "outside" and claim.quote)
    changes: dict[str, object] = {"quotes": quotes or diagnosis.quotes}
    if build.unmet:
        changes["cause"] = "not available"
    if build.followed and all_failed([build.followed], pass_mark):
        changes["also_not_used"] = True
    return diagnosis.model_copy(update=changes)
