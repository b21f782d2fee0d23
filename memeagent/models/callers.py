"""A LangChain chat model that the caller made, in one of our roles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.runnables import Runnable
from pydantic import SecretStr

from memeagent.models import window
from memeagent.models.client import Client
from memeagent.models.finish import check_finish
from memeagent.models.markers import without_markers
from memeagent.models.profile import Profile
from memeagent.models.wire import is_claude, marked_for_caching
from memeagent.settings import model_name
from tracebuilder.runtime.errors import CallFailed, Outage, RoleFailed, Stop
from tracebuilder.runtime.prompts import clip

_ASSUMED_REPLY_TOKENS = 4096
_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
"""The names under which LangChain's providers report why a reply ended."""


@dataclass(kw_only=True)
class CallersModel(Client):
    """The caller's model. Its temperature, retries and keys stay as the caller set them."""

    inner: BaseChatModel

    @classmethod
    def of(cls, model: BaseChatModel, *, pictures: bool = True) -> Self:
        """Wrap a model. It gets no picture if `pictures` is false or its profile takes none."""
        profile = Profile(json_schema=False)  # Not every provider knows `response_format`.
        if not pictures or not (model.profile or {}).get("image_inputs", True):
            profile = Profile(json_schema=False, max_pictures=0)
        max_tokens = getattr(model, "max_tokens", None) or _ASSUMED_REPLY_TOKENS
        return cls(
            inner=model, model_name=model_name(model), profile=profile, max_tokens=max_tokens
        )

    async def reply(self, messages: Sequence[BaseMessage], **options: Any) -> AIMessage:
        """Return the model's reply. It reports to the callbacks itself."""
        return await self.complete(window.within(messages, self.profile), **options)

    async def complete(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        tools, choice = options.pop("tools", None), options.pop("tool_choice", None)
        if is_claude(self.model_name) and isinstance(messages[0], SystemMessage):
            messages = [SystemMessage([*marked_for_caching(messages[0].text)]), *messages[1:]]
        if not self.profile.json_schema:
            options.pop("response_format", None)
        try:
            return _whole(await self._with_tools(tools, choice).ainvoke(messages, **options))
        except (CallFailed, Stop):
            raise
        except NotImplementedError as error:
            kind = type(self.inner).__name__
            raise RoleFailed(f"{kind} cannot call tools. Use one that can.") from error
        except Exception as error:  # The caller's model may raise any kind of exception.
            failure = f"{type(error).__name__}: {clip(self._without_keys(str(error)), 200)}"
        raise Outage(failure)  # It is raised out here, so that no chained exception holds a key.

    def _with_tools(
        self, tools: Any, choice: str | None
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if not tools:
            return self.inner
        if choice == "required":
            return self.inner.bind_tools(tools, tool_choice="any")
        # Not every provider knows `none`. The agent ignores calls that it did not want.
        return self.inner.bind_tools(tools)

    def _without_keys(self, text: str) -> str:
        """Hide the model's keys, since some servers repeat a key that they refuse."""
        for value in vars(self.inner).values():
            if isinstance(value, SecretStr) and value.get_secret_value():
                text = text.replace(value.get_secret_value(), "[key]")
        return text


def _whole(reply: AIMessage) -> AIMessage:
    """Return a reply without its template's markers, and raise if it was not finished."""
    reason = next(filter(None, map(reply.response_metadata.get, _REASON_KEYS)), None)
    check_finish(reason, has_calls=bool(reply.tool_calls or reply.invalid_tool_calls))
    if isinstance(reply.content, str):
        return reply.model_copy(update={"content": without_markers(reply.content)})
    return reply
