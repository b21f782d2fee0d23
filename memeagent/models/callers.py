"""A LangChain chat model that the caller made, in one of our roles."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from memeagent.models.base import Model, Traits, without_pictures
from tracebuilder.runtime.meter import invoke


class CallersModel(Model):
    """Its temperature, retries and keys stay as the caller set them."""

    inner: BaseChatModel
    takes_schema: bool = False

    async def traits(self) -> Traits:
        return Traits(vision=(self.inner.profile or {}).get("image_inputs", True))

    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        return await invoke(
            self.inner, messages if self.sees else without_pictures(messages), options
        )

    async def ainvoke(self, input: Any, config: Any = None, **options: Any) -> AIMessage:
        """Callbacks hear the inner model, and must not hear the call twice."""
        return await self.reply(self._convert_input(input).to_messages(), **options)
