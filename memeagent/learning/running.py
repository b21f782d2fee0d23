"""What `adapt` and `learn` share: from an agent and its teachers to saved guides and a report."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from guides.format import Guides, to_files
from guides.run.attempts import Agent
from guides.run.folder import HISTORY, digest, locked, put_aside, read_manifest
from guides.run.harness import Teachers
from guides.run.loop import Learned, Records, optimize
from memeagent.agent.policies import PRIVATE_ACTIONS
from memeagent.evaluation.seen import LEARNED_FROM, Marks
from memeagent.learning.migration import START, migrate_run
from memeagent.learning.plan import Plan
from memeagent.learning.probing import probe
from memeagent.learning.testing import TestSet, score_test
from memeagent.models.profile import Profile
from memeagent.models.roles import Roles
from memeagent.report import write_report
from memeagent.settings import Role
from tracebuilder.groups import Attempt
from tracebuilder.runtime.budget import Budget, Price
from tracebuilder.runtime.errors import RoleFailed
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example


@dataclass(frozen=True)
class Setup:
    """An agent, who teaches it, and from what. Their models are behind the run's meter."""

    agent: Agent
    teachers: Teachers
    train: Sequence[Example]
    validation: Sequence[Example]
    start: Guides
    facts: dict[str, Any]
    """What else decides the result, such as the models' names. A resumed run must have the same."""
    recorded_agent: Mapping[str, Any] | None = None
    """The `prompt` and `tools` of any agent but the explainer, for `guides export`."""
    logged: Mapping[str, Attempt] = field(default_factory=dict)
    marks: Marks = field(default_factory=Marks)
    """The marks of the examples in `train` and `validation`."""
    test: TestSet | None = None
    """What is scored at the end. Learning is never given it."""


async def learn_guides(
    plan: Plan,
    set_up: Callable[[Meter], Awaitable[Setup]],
    roles: Roles,
    *,
    temperatures: Mapping[Role, float],
    prices: Mapping[str, Price],
    concurrency: int,
) -> Learned:
    """Learn, score the test, and write the report, also where a model has stopped serving.

    `temperatures` names the roles whose models come from `roles` and get pictures or tools. Their
    profiles are decided when the run begins. If a server refuses more later, `set_up` is called
    again and the run resumes from its journal.
    """
    meter = Meter(Budget(plan.caps, prices), concurrency=concurrency, replays_outages=True)
    if not plan.fresh and (manifest := read_manifest(plan.run)):
        for role, recorded in manifest.get("profiles", {}).items():
            if role in temperatures:
                roles.limit((await roles.model(role, temperatures[role])).id, Profile(**recorded))
    else:
        with locked(plan.run):
            await probe(roles, meter, temperatures)
            put_aside(plan.run)

    async def run() -> Learned:
        setup = await set_up(meter)
        clients = {role: await roles.model(role, t) for role, t in temperatures.items()}
        profiles = {"agent": setup.agent.profile} | {r: c.profile for r, c in clients.items()}
        facts = {START: _digests(setup.start), **setup.facts}
        about = {name: facts[name] for name in ("model", "judge", "curator")}
        if setup.recorded_agent:
            about["agent"] = setup.recorded_agent
        about[LEARNED_FROM] = (setup.marks | Marks.of_guides(setup.start)).as_json()
        migrate_run(plan.run, facts, [*setup.train, *setup.validation])
        learned = await optimize(
            setup.agent,
            replace(setup.teachers, private_actions=PRIVATE_ACTIONS),
            setup.train,
            setup.validation,
            start=setup.start,
            optimizer=plan.optimizer,
            options=plan.options,
            meter=meter,
            records=Records(plan.out, facts, {r: vars(p) for r, p in profiles.items()}, about),
            logged=setup.logged,
            progress=plan.progress,
        )
        learned.summary["test"] = None
        if setup.test:
            await score_test(learned, setup.test, meter, plan.progress)
        return learned

    try:
        learned = await roles.repeating_refused(run)
    except RoleFailed:
        if (plan.run / HISTORY).exists():
            write_report(plan.run)
        raise
    learned.summary["report"] = str(await asyncio.to_thread(write_report, learned.run))
    return learned


def _digests(guides: Guides) -> dict[str, str]:
    return {name: digest(text) for name, text in to_files(guides).items()}
