"""The meter that every model call passes: journal, budget, concurrency and health."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from tracebuilder.runtime.budget import Budget, Usage
from tracebuilder.runtime.chat import Model, estimate_tokens
from tracebuilder.runtime.errors import CallFailed, Outage, Refusal, ReplyError, RoleFailed, Stop
from tracebuilder.runtime.journal import Journal, current_scope, next_key
from tracebuilder.runtime.limits import Limits
from tracebuilder.runtime.prompts import scrubbed, to_json
from tracebuilder.runtime.slots import Slots
from tracebuilder.runtime.streaks import OUTAGES_IN_A_ROW, Streak

_FAILURES = {kind.kind: kind for kind in (CallFailed, ReplyError, Refusal, Outage)}
_REPLY_FIELDS = {"content", "tool_calls", "invalid_tool_calls", "additional_kwargs"}


def usage_of(reply: AIMessage, prompt: Sequence[BaseMessage], options: dict[str, Any]) -> Usage:
    """Return a call's tokens. They are estimated if the server reports none, so that caps hold."""
    counts = reply.usage_metadata
    if not counts or not counts["total_tokens"]:
        return Usage(
            prompt_tokens=estimate_tokens(prompt, to_json(options)),
            completion_tokens=estimate_tokens([reply]),
        )
    return Usage(
        prompt_tokens=counts["input_tokens"],
        completion_tokens=counts["output_tokens"],
        cached_tokens=counts.get("input_token_details", {}).get("cache_read", 0),
    )


class Meter:
    """What the models and tools of one run share.

    An outage is normally not journaled, so a resumed run tries that call again. With
    `replays_outages`, it is journaled once its role has replied again: the run has then gone on
    without that call, and a resumed run must take the same path.
    """

    def __init__(
        self, budget: Budget | None = None, *, concurrency: int = 64, replays_outages: bool = False
    ) -> None:
        self.budget = budget or Budget()
        self.journal: Journal | None = None
        self.slots = Slots(concurrency)
        self._outages: dict[str, Streak] = defaultdict(lambda: Streak(OUTAGES_IN_A_ROW))
        self._replays_outages = replays_outages
        self._unjournaled: dict[str, dict[str, Any]] = defaultdict(dict)

    @contextmanager
    def recording(self, journal: Journal) -> Iterator[None]:
        """Within the block, replay the calls that the journal has, and add new ones to it."""
        self.journal = journal
        try:
            with self.budget.kept_in(journal.spending(), journal.set_spending):
                yield
        finally:
            self.journal = None
            self._unjournaled.clear()

    def model(self, role: str, model: Model) -> Model:
        """Return the model with its calls passing through this meter, counted under `role`."""
        return _MeteredModel(self, role, model)

    async def call(
        self, role: str, model: Model, messages: Sequence[BaseMessage], options: dict[str, Any]
    ) -> AIMessage:
        if not (journal := self.journal):
            return await self._send(role, model, messages, options)
        said = [
            (m.type, m.content, m.tool_calls if isinstance(m, AIMessage) else None)
            for m in messages
        ]
        key = next_key(role, [said, options])
        outcome = journal.get(key)
        # A larger limit is the remedy for a reply that was cut off, so that call is made again.
        if outcome is None or outcome.get("limit", model.max_tokens) < model.max_tokens:
            try:
                reply = await self._send(role, model, messages, options)
                outcome = {"reply": scrubbed(reply.model_dump(include=_REPLY_FIELDS))}
            except CallFailed as error:
                # A failure is replayed as a failure. Otherwise a resumed run would take
                # another path from here on, and pay for all of it again.
                outcome = {"failure": error.kind, "message": str(error)}
                if isinstance(error, ReplyError):
                    outcome["limit"] = model.max_tokens
            if outcome.get("failure") != Outage.kind:
                journal.put(key, outcome)
            elif self._replays_outages:
                self._unjournaled[role][key] = outcome
        if "failure" in outcome:
            raise _FAILURES[outcome["failure"]](outcome["message"])
        return AIMessage(**outcome["reply"])

    def journal_outages(self, *roles: str) -> None:
        """Have a later run replay the outages so far: those of these roles, or else of all."""
        if self.journal:
            for role in roles or [*self._unjournaled]:
                for key, outcome in self._unjournaled.pop(role, {}).items():
                    self.journal.put(key, outcome)

    async def _send(
        self, role: str, model: Model, messages: Sequence[BaseMessage], options: dict[str, Any]
    ) -> AIMessage:
        prompt_tokens = estimate_tokens(messages, to_json(options))
        while True:
            limit = model.max_tokens
            async with self.slots.taken(), self.budget.call(role, prompt_tokens, limit) as settle:
                try:
                    reply = await model.reply(messages, **options)
                except (CallFailed, Stop) as error:
                    settle(Usage())
                    # The model has raised its reply limit. Try again, if the budget allows that.
                    if isinstance(error, ReplyError) and model.max_tokens > limit:
                        continue
                    if isinstance(error, Outage):
                        self.note_outage(role, error)
                    raise
                settle(usage_of(reply, messages, options))
            self.note_reply(role)
            return reply

    def note_reply(self, role: str) -> None:
        self._outages[role].clear()
        self.journal_outages(role)

    def note_outage(self, role: str, error: Outage) -> None:
        """Count an outage of a model or a tool, and raise `RoleFailed` once that is down."""
        self._outages[role].add(current_scope().example)
        if self._outages[role].is_too_long:
            raise RoleFailed(f"The {role} has stopped answering. {error}") from error


@dataclass(frozen=True)
class _MeteredModel:
    meter: Meter
    role: str
    inner: Model

    @property
    def profile(self) -> Limits:
        return self.inner.profile

    @property
    def max_tokens(self) -> int:
        return self.inner.max_tokens

    async def reply(self, messages: Sequence[BaseMessage], **options: Any) -> AIMessage:
        return await self.meter.call(self.role, self.inner, messages, options)
