"""A base for chat models that have one, asynchronous, implementation."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from tracebuilder.concurrency import run_sync

PICTURE_TOKENS = 1100
"""What Qwen3-VL spends on the largest picture that we send, and a little over."""
MAX_PICTURES = 8
"""In one request, for a model that states no limit."""


class AsyncChatModel(BaseChatModel):
    """Subclasses write `reply`, whose options are named as in OpenAI's chat completions."""

    takes_schema: bool = True
    """Whether `response_format` may be passed. Other people's chat models may not know it."""

    @abstractmethod
    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage: ...

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tool_choice:
            kwargs["tool_choice"] = "required" if tool_choice == "any" else tool_choice
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    @property
    def _llm_type(self) -> str:
        return type(self).__name__

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = await self.reply(messages, **kwargs, **({"stop": stop} if stop else {}))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, stop, **kwargs))


def stated_picture_limit(model: BaseChatModel) -> int:
    """The pictures in one request, as a new model was set up. Prompts may depend on this."""
    return 0 if getattr(model, "text_only", False) else getattr(model, "max_images", MAX_PICTURES)


def picture_limit(model: BaseChatModel) -> int:
    """The same, after what its server has refused so far."""
    return stated_picture_limit(model) if getattr(model, "sees", True) else 0


def blocks_of(message: BaseMessage) -> list[dict[str, Any]]:
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def estimate_tokens(messages: Sequence[BaseMessage], extra: str = "") -> int:
    """A high guess at a prompt's length: three bytes a token, which holds for Chinese too."""
    size, pictures = len(extra.encode(errors="replace")), 0
    for message in messages:
        size += 24 + len(str(getattr(message, "tool_calls", "")))
        for block in blocks_of(message):
            size += len(block.get("text", "").encode(errors="replace"))
            pictures += block["type"] != "text"
    return size // 3 + pictures * PICTURE_TOKENS
