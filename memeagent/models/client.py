"""What the clients of served, embedded and LangChain models share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from memeagent.models import window
from memeagent.models.profile import Profile, Unsupported
from tracebuilder.runtime.concurrency import run_sync
from tracebuilder.runtime.tracing import is_traced


@dataclass(kw_only=True)
class Client(ABC):
    """A way to call one model. It sends only what its profile allows."""

    model_name: str = ""
    profile: Profile = field(default_factory=Profile)
    temperature: float = 0.0
    max_tokens: int = 1024

    @property
    def id(self) -> str:
        """The text that tells this model from others. Clients with one id share their profile."""
        return self.model_name

    async def require(self, *, pictures: bool, tools: bool) -> None:  # noqa: B027
        """Raise `Unsupported` if the model is known, without a call, to lack one of these."""

    @abstractmethod
    async def complete(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        """Return the model's reply. The options are named as in OpenAI's chat completions."""

    async def reply(self, messages: Sequence[BaseMessage], **options: Any) -> AIMessage:
        """Return the model's reply, and report the call to any LangChain callbacks."""
        sent = window.within(messages, self.profile)
        if is_traced():
            return await _Traced(client=self, model_name=self.model_name, cache=False).ainvoke(
                sent, **options
            )
        return await self.complete(sent, **options)

    def lacking(self, cause: str, remedy: str = "", **limits: Any) -> Unsupported:
        """Return the error that lowers these fields of the model's profile."""
        lowered = self.profile.model_copy(update=limits)
        return Unsupported(cause, self.id, refused=self.profile, at_most=lowered, remedy=remedy)


class _Traced(BaseChatModel):
    """A client as a LangChain model, which is the only kind that callbacks can hear."""

    client: Any
    model_name: str

    @property
    def _llm_type(self) -> str:
        return type(self.client).__name__

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self.model_name}

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        message = await self.client.complete(messages, **options)
        message.response_metadata["model_name"] = self.model_name
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, **options))
