"""Guard cases: examples whose right answer is to name nobody, whatever the judge would reward."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from guides.format import Guides, to_files
from guides.run.folder import digest
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.journal import scope
from tracebuilder.traces import Example

_TRIED_FOR_EACH = 4
"""How many examples are looked at for each guard case that is wanted."""


class Guard(Protocol):
    """What turns an example into a guard case, by withholding its subjects from the tools."""

    async def fits(self, example: Example) -> bool:
        """Return whether the tools know the example's subjects, so that they can be withheld."""

    async def names_stranger(self, example: Example, guides: Guides) -> bool | None:
        """Roll the agent out without them. Return None if it could not answer."""


@dataclass
class GuardCases:
    """A few guard cases, on which guides are compared with the starting ones."""

    guard: Guard
    examples: Sequence[Example]
    most: int
    start: Guides
    rollouts: int = 0
    _cases: list[Example] | None = None
    _named: dict[str, list[bool | None]] = field(default_factory=dict)

    @property
    def most_rollouts(self) -> int:
        """The most that the next objection takes. The starting guides are tried only once."""
        cases = self.most if self._cases is None else len(self._cases)
        return cases if self._named else 2 * cases

    async def objection(self, guides: Guides) -> str | None:
        """Return why these guides cannot win, if they name more strangers than the start."""
        if self._cases is None:
            self._cases = []
            for example in self.examples[: _TRIED_FOR_EACH * self.most]:
                if len(self._cases) < self.most and await self.guard.fits(example):
                    self._cases.append(example)
        both = zip(*await gather(map(self._outcomes, (self.start, guides))), strict=True)
        pairs = [pair for pair in both if None not in pair]
        if 2 * len(pairs) < len(self._cases):
            return f"only {len(pairs)} of {len(self._cases)} guard cases were answered"
        before, after = (sum(bool(pair[side]) for pair in pairs) for side in (0, 1))
        if after <= before:
            return None
        return (
            f"with the right subject withheld, the agent named another in {after} of {len(pairs)} "
            f"cases, against {before} under the starting guides"
        )

    async def _outcomes(self, guides: Guides) -> list[bool | None]:
        key, cases = digest(to_files(guides))[:8], self._cases or ()

        async def one(example: Example) -> bool | None:
            with scope(f"guard {key}"), scope(example.id, example=example.id):
                return await self.guard.names_stranger(example, guides)

        if key not in self._named:
            self._named[key] = await gather(map(one, cases))
            self.rollouts += len(cases)
        return self._named[key]
