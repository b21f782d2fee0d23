"""One epoch's rollouts, each made once however often it is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from guides.format import Guides, to_files
from guides.run.attempts import attempt
from guides.run.effort import REPLAY
from guides.run.folder import digest
from guides.run.harness import Harness
from guides.run.history import Epoch
from tracebuilder.groups import Attempt
from tracebuilder.runtime.journal import scope
from tracebuilder.traces import Example, Step


@dataclass
class Rollouts:
    """Makes rollouts, and records in the epoch those that no group has taken."""

    harness: Harness
    epoch: Epoch
    _made: dict[str, Attempt] = field(default_factory=dict)

    async def full(self, example: Example, guides: Guides, number: int = 1) -> Attempt:
        """Return the `number`-th sample. An agent that is greedy has only one."""
        return await self._once(example, guides, self._sample(number))

    async def for_group(self, example: Example, guides: Guides, number: int) -> Attempt:
        """Return a sample that a group will record. A race may have made it already."""
        made = await self.full(example, guides, number)
        self.epoch.raced.pop(f"{example.id}/{_place(guides, self._sample(number))}", None)
        return made

    async def replay(self, example: Example, guides: Guides, steps: Sequence[Step]) -> Attempt:
        """Return what the agent answers under these guides after steps that are already made."""
        if not any(step.round for step in steps):
            return await self.full(example, guides)
        name = f"replay {digest([step.model_dump() for step in steps])[:8]}"
        return await self._once(example, guides, name, steps)

    def _sample(self, number: int) -> str:
        return f"rollout {1 if self.harness.agent.is_greedy else number}"

    async def _once(
        self, example: Example, guides: Guides, name: str, steps: Sequence[Step] = ()
    ) -> Attempt:
        harness, place = self.harness, _place(guides, name)
        if (key := f"{example.id}/{place}") not in self._made:
            with scope(example.id, example=example.id), scope(place):
                made = await attempt(harness.agent, harness.teachers.judge, example, guides, steps)
            self._made[key] = self.epoch.raced[key] = made
            self.epoch.spent += REPLAY if steps else 1
        return self._made[key]


def _place(guides: Guides, name: str) -> str:
    return f"guides {digest(to_files(guides))[:8]}/{name}"
