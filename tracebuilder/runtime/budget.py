"""Counting what model calls cost, and refusing any call that could pass a cap."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

from pydantic import Field

from tracebuilder.runtime.errors import BudgetReached
from tracebuilder.runtime.records import Record


class Usage(Record):
    """The calls, tokens and cost that were spent."""

    calls: int = 0
    """The number of requests sent, retries included."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that the server had cached."""
    cost: float = 0.0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value + vars(other)[name] for name, value in vars(self).items()})


class Price(Record):
    """The price of a million tokens, in any one currency."""

    prompt: float = Field(ge=0)
    completion: float = Field(ge=0)


class Caps(Record):
    """The most that a run may spend. None means no cap."""

    calls: int | None = None
    tokens: int | None = None
    cost: float | None = None

    def passed_by(self, usage: Usage) -> str | None:
        """Return the name of the first cap that this usage is over, if there is one."""
        for name in ("calls", "tokens", "cost"):
            cap = getattr(self, name)
            if cap is not None and getattr(usage, name) > cap:
                return f"the cap on {name} ({cap:,})"
        return None


_NO_CAPS = Caps()
_payer: ContextVar[tuple["Budget", str] | None] = ContextVar("payer", default=None)


def charge_extra(usage: Usage) -> None:
    """Count a reply that a model client throws away, or a second request that it will send.

    Raises:
        BudgetReached: The request must not be sent.
    """
    if payer := _payer.get():
        budget, role = payer
        if usage.calls and (cap := budget.passed_with(usage)):
            raise BudgetReached(f"Stopped at {cap}.")
        budget.spend(role, usage)


class Budget:
    """What each role has spent. A call's worst case is set aside first, so caps are hard."""

    def __init__(self, caps: Caps = _NO_CAPS, prices: Mapping[str, Price] | None = None) -> None:
        self.by_role: dict[str, Usage] = defaultdict(Usage)
        self._caps = caps
        self._prices = prices or {}
        self._save: Callable[[str, Usage], None] | None = None
        self._held: list[Usage] = []
        self._settled = asyncio.Event()

    @contextmanager
    def kept_in(
        self, earlier: Iterable[tuple[str, Usage]], save: Callable[[str, Usage], None]
    ) -> Iterator[None]:
        """Add a store's earlier spending, and save each role's total there as it changes.

        Afterwards the store holds all of it, so this budget starts again from nothing.
        """
        unsaved, self.by_role = self.by_role, defaultdict(Usage, earlier)
        self._save = save
        try:
            for role, usage in unsaved.items():
                self.spend(role, usage)
            yield
        finally:
            self._save, self.by_role = None, defaultdict(Usage)

    @property
    def total(self) -> Usage:
        return sum(self.by_role.values(), Usage())

    def priced(self, role: str, usage: Usage) -> Usage:
        if not (price := self._prices.get(role)):
            return usage
        cost = usage.prompt_tokens * price.prompt + usage.completion_tokens * price.completion
        return usage.model_copy(update={"cost": cost / 1e6})

    def spend(self, role: str, usage: Usage) -> None:
        # The total is priced anew, so that corrections leave no rounding error behind.
        self.by_role[role] = self.priced(role, self.by_role[role] + usage)
        if self._save:
            self._save(role, self.by_role[role])

    @asynccontextmanager
    async def call(
        self, role: str, prompt_tokens: int, reply_limit: int
    ) -> AsyncIterator[Callable[[Usage], None]]:
        """Reserve budget for one request, and yield a function to report its real tokens to.

        The estimated prompt is charged at once, so it stays charged if the call is killed.
        """
        request = Usage(calls=1, prompt_tokens=prompt_tokens)
        held = self.priced(role, Usage(completion_tokens=reply_limit))
        # At a cap, wait for the calls in flight: they are paid for, and may use less than is held.
        while cap := self.passed_with(self.priced(role, request) + held):
            if not self._held:
                raise BudgetReached(f"Stopped at {cap}.")
            self._settled.clear()
            await self._settled.wait()
        self.spend(role, request)
        token = _payer.set((self, role))
        self._held.append(held)
        try:
            yield lambda real: self.spend(role, real + Usage(prompt_tokens=-prompt_tokens))
        finally:
            _payer.reset(token)
            self._held.remove(held)
            self._settled.set()

    def passed_with(self, extra: Usage) -> str | None:
        """Return the cap that this further usage would pass, counting what is set aside."""
        if self._caps == _NO_CAPS:
            return None
        if self._caps.tokens is not None or self._caps.cost is not None:
            extra = sum(self._held, extra)
        return self._caps.passed_by(self.total + extra)
