"""Turns for a model that has tool calls of its own, and decides everything itself."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from memeagent.agent.policies.base import Assignment, TurnPolicy, calls_tools
from tracebuilder.runtime.chat import Model, blocks_of
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.limits import room_for_pictures
from tracebuilder.runtime.prompts import Prompts, as_data
from tracebuilder.toolbox import Outcome, Toolbox, picture_blocks, recalled
from tracebuilder.traces import Step

_PROMPTS = Prompts("memeagent")
ALREADY_SEARCHED = "The library has already been searched for this whole picture:"
_ANSWER_NOW = "No tool rounds are left. Give your final answer now, from what you have."


class NativePolicy(TurnPolicy):
    habits = ""
    reads_contact_sheets = True
    needs_words = False

    def __init__(self, model: Model, toolbox: Toolbox, assignment: Assignment) -> None:
        self.model, self.toolbox, self.assignment = model, toolbox, assignment

    def opening(self) -> list[BaseMessage]:
        *content, request = self.assignment.content
        if first := self.assignment.first_search:
            content += [{"type": "text", "text": self.first_result_text(first.step)}]
            content += self._pictures([first])
        content.append(request)
        if facts := self.assignment.facts:
            content.append({"type": "text", "text": _PROMPTS.render("given", facts=facts)})
        system = SystemMessage(self.assignment.system)
        return [system, *self.assignment.demonstrations, HumanMessage([*content])]

    def resumed(self, made: Sequence[Outcome]) -> list[BaseMessage]:
        # Some providers refuse an assistant's turn that lacks the signed reasoning behind it.
        *earlier, request = self.opening()
        told = {"type": "text", "text": recalled([one.step for one in made], self.result_text)}
        return [*earlier, HumanMessage([*blocks_of(request), *self._pictures(made), told])]

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        if not self.toolbox.tools:
            return await self.model.reply(messages)
        return await self.model.reply(messages, tools=self.toolbox.definitions)

    def report(self, outcomes: Sequence[Outcome]) -> list[BaseMessage]:
        messages: list[BaseMessage] = [
            ToolMessage(self.result_text(step), tool_call_id=id) for id, step, _ in outcomes
        ]
        # Servers refuse or ignore pictures in tool messages, so these follow in one user message.
        if pictures := self._pictures(outcomes):
            messages.append(HumanMessage([*pictures]))
        return messages

    def _pictures(self, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
        return picture_blocks(outcomes) if room_for_pictures(self.model.profile) else []

    def first_result_text(self, step: Step) -> str:
        """Return the first search's result as the request has it. Its rules follow any hit."""
        result = self.result_text(step) if step.data.get("hits") else as_data(step.result)
        return f"{ALREADY_SEARCHED}\n{result}"

    def result_text(self, step: Step) -> str:
        """Return a result as the model reads it: fenced as data, and followed by its rules."""
        reminder = self.assignment.reminders.after_result.get(step.tool, "")
        return f"{as_data(step.result)}\n{reminder}".rstrip()

    async def answer(self, messages: list[BaseMessage], steps: Sequence[Step]) -> str:
        if steps and all(step.failed and not step.arguments for step in steps):
            raise ReplyError("None of the model's tool calls could be read. Try another model.")
        # Leaving the tools in the prompt keeps the server's prefix cache. But some servers
        # ignore `none`, and then only taking the tools away works.
        offered: dict[str, Any] = {"tools": self.toolbox.definitions, "tool_choice": "none"}
        for options in (offered, {}) if self.toolbox.tools else ({},):
            reply = await self.model.reply([*messages, HumanMessage(_ANSWER_NOW)], **options)
            if reply.text.strip() and not calls_tools(reply):
                return reply.text
        raise ReplyError("The model gave no answer when its tool rounds were used up.")
