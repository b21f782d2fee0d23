"""The one gate that every model call passes: journal, budget, concurrency and health."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import Field, SecretStr

from tracebuilder.runtime.budget import Budget, Usage
from tracebuilder.runtime.chat import AsyncChatModel, estimate_tokens, picture_limit
from tracebuilder.runtime.errors import CallFailed, Outage, Refusal, ReplyError, RoleFailed, Stop
from tracebuilder.runtime.journal import Journal, current_scope, next_key
from tracebuilder.runtime.prompts import clip, scrubbed, to_json
from tracebuilder.runtime.slots import Slots
from tracebuilder.runtime.tracing import is_traced

DEAD_AFTER = 3
"""A role is dead once it has had outages on this many examples with no reply in between."""

_FAILURES = {kind.kind: kind for kind in (CallFailed, ReplyError, Refusal, Outage)}
_REPLY_FIELDS = {"content", "tool_calls", "invalid_tool_calls", "additional_kwargs"}
_ASSUMED_REPLY_TOKENS = 4096


def usage_of(reply: AIMessage, prompt: Sequence[BaseMessage], options: dict[str, Any]) -> Usage:
    """As reported, or else as estimated: caps must hold against a server that says nothing."""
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

    With `replays_outages`, an outage is journaled once its role has replied again, since the run
    has then gone on without that call. Any other is retried on resuming, even after a kill.
    """

    def __init__(
        self,
        budget: Budget | None = None,
        journal: Journal | None = None,
        *,
        concurrency: int = 64,
        replays_outages: bool = False,
    ) -> None:
        self.budget = budget or Budget()
        self.journal = journal
        self.picture_limits: dict[str, int] = {}
        """By role, the lowest under which it has replied. A replay tells a model nothing."""
        self.prompted: set[str] = set()
        """Likewise, the roles that have replied with their tools listed in the prompt."""
        self.slots = Slots(concurrency)
        self._outages: dict[str, dict[str, str | None]] = defaultdict(dict)
        self._replays_outages = replays_outages
        self._unjournaled: dict[str, dict[str, Any]] = defaultdict(dict)

    def model(self, role: str, model: BaseChatModel) -> BaseChatModel:
        takes_schema = getattr(model, "takes_schema", False)
        return _Metered(meter=self, role=role, inner=model, takes_schema=takes_schema)

    async def call(
        self, role: str, model: BaseChatModel, messages: list[BaseMessage], options: dict[str, Any]
    ) -> AIMessage:
        if not self.journal:
            return await self._send(role, model, messages, options, key=None)
        said = [(m.type, m.content, getattr(m, "tool_calls", None)) for m in messages]
        key = next_key(role, [said, options])
        outcome, limit = self.journal.get(key), _reply_limit(model)
        # A larger limit is the remedy for a reply that was cut off, so that call is made again.
        if outcome is None or outcome.get("limit", limit) < limit:
            try:
                reply = await self._send(role, model, messages, options, key)
                outcome = {"reply": scrubbed(reply.model_dump(include=_REPLY_FIELDS))}
                outcome["picture_limit"] = picture_limit(model)
                outcome |= {"prompted": True} if getattr(model, "prompted", False) else {}
            except CallFailed as error:
                # A failure is replayed as a failure. Otherwise a resumed run would take
                # another path from here on, and pay for all of it again.
                outcome = {"failure": error.kind, "message": str(error)}
                outcome |= {"limit": _reply_limit(model)} if isinstance(error, ReplyError) else {}
            if outcome.get("failure") != Outage.kind:
                self.journal.put(key, outcome)
            elif self._replays_outages:
                self._unjournaled[role][key] = outcome
        if "failure" in outcome:
            raise _FAILURES[outcome["failure"]](outcome["message"])
        if (pictures := outcome.get("picture_limit")) is not None:
            self.picture_limits[role] = min(pictures, self.picture_limits.get(role, pictures))
        if outcome.get("prompted"):
            self.prompted.add(role)
        return AIMessage(**outcome["reply"])

    def journal_outages(self, *roles: str) -> None:
        """Have a later run replay the outages so far: those of these roles, or else of all."""
        if self.journal:
            for role in roles or [*self._unjournaled]:
                for key, outcome in self._unjournaled.pop(role, {}).items():
                    self.journal.put(key, outcome)

    async def _send(
        self,
        role: str,
        model: BaseChatModel,
        messages: list[BaseMessage],
        options: dict[str, Any],
        key: str | None,
    ) -> AIMessage:
        prompt_tokens = estimate_tokens(messages, to_json(options))
        while True:
            limit = _reply_limit(model)
            async with (
                self.slots.taken(current_scope().rank),
                self.budget.call(role, prompt_tokens, limit) as settle,
            ):
                try:
                    reply = await invoke(model, messages, options)
                except (CallFailed, Stop) as error:
                    settle(Usage())
                    # The model has raised its own limit, and the caps must allow that first.
                    if isinstance(error, ReplyError) and _reply_limit(model) > limit:
                        continue
                    if isinstance(error, Outage):
                        self.note_outage(role, key, error)
                    raise
                settle(usage_of(reply, messages, options))
            self.note_reply(role)
            return reply

    def note_reply(self, role: str) -> None:
        self._outages.pop(role, None)
        self.journal_outages(role)

    def note_outage(self, role: str, key: str | None, error: Outage) -> None:
        """Raises `RoleFailed` once the role, which may be a tool, counts as dead."""
        outages = self._outages[role]
        outages[key or str(len(outages))] = current_scope().example or key
        if len(set(outages.values())) >= DEAD_AFTER:
            raise RoleFailed(f"The {role} has stopped answering. {error}") from error


def _reply_limit(model: BaseChatModel) -> int:
    return getattr(model, "max_tokens", None) or _ASSUMED_REPLY_TOKENS


async def invoke(
    model: BaseChatModel, messages: list[BaseMessage], options: dict[str, Any]
) -> AIMessage:
    """Call our model or anyone's, with options named as OpenAI names them, and our errors."""
    if isinstance(model, AsyncChatModel):
        return await (model.ainvoke if is_traced() else model.reply)(messages, **options)
    options = dict(options)
    runnable: Runnable[LanguageModelInput, AIMessage] = model
    try:
        tools, choice = options.pop("tools", None), options.pop("tool_choice", None)
        if tools:
            # Not every provider knows `none`. The caller ignores calls that it did not want.
            runnable = model.bind_tools(
                tools, **({"tool_choice": "any"} if choice == "required" else {})
            )
        return await runnable.ainvoke(messages, **options)
    except (CallFailed, Stop):
        raise
    except NotImplementedError as error:
        raise RoleFailed(f"{type(model).__name__} cannot call tools. Use one that can.") from error
    except Exception as error:  # Other people's models raise what they like.
        failure = f"{type(error).__name__}: {clip(_without_keys(str(error), model), 200)}"
    raise Outage(failure)  # Out here, so that no chained exception holds a key.


def _without_keys(text: str, model: BaseChatModel) -> str:
    """Some servers repeat a key that they refuse."""
    for value in vars(model).values():
        if isinstance(value, SecretStr) and value.get_secret_value():
            text = text.replace(value.get_secret_value(), "[key]")
    return text


class _Metered(AsyncChatModel):
    """Callbacks hear the inner model, so they see each call once, and none that is replayed."""

    meter: Meter
    role: str
    inner: BaseChatModel
    bound: dict[str, Any] = Field(default_factory=dict)

    @property
    def max_images(self) -> int:
        now = picture_limit(self.inner)
        return min(now, self.meter.picture_limits.get(self.role, now))

    def bind(self, **options: Any) -> Any:
        return self.model_copy(update={"bound": self.bound | options})

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **options: Any
    ) -> AIMessage:
        messages = self._convert_input(input).to_messages()
        return await self.reply(messages, **options)

    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        return await self.meter.call(self.role, self.inner, messages, self.bound | options)
