"""Turns for a model that has no tool calls of its own.

The tools are listed in its system prompt, and each reply is one JSON action under a schema.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from memeagent.agent.policies.base import Assignment
from memeagent.agent.policies.native import ALREADY_SEARCHED, NativePolicy
from memeagent.models.wire import Json, add_call, call_schema, object_schema
from tracebuilder.runtime.chat import Model, blocks_of, json_objects
from tracebuilder.runtime.limits import Limits
from tracebuilder.runtime.prompts import Prompts, as_data, escape_markup, to_json
from tracebuilder.toolbox import Outcome, Toolbox
from tracebuilder.traces import Step

FINAL = "final_answer"
"""The action by which such a model answers. No other agent has it, so no guide may name it."""
_THOUGHT_CHARACTERS = 300

_PROMPTS = Prompts("memeagent")
# A small model heeds only the end of its prompt. Without these it answers at once.
_AFTER_REQUEST = "First find out what you do not know yet. Which tool do you call: {}?"
_AFTER_RESULT = (
    "Say what this result tells you. If you still lack something, make a different call. "
    f"Otherwise give the {FINAL}, with the names and facts that you found."
)
# Urged to search, it would look up the caption and take whoever comes up for the figure.
_AFTER_NO_MATCH = (
    "Nobody in the picture was recognised, and no search for words can tell who it is. "
    f"Give the {FINAL} from the meme's words, with no name for the figure. "
    "Search first only if those words hold a name or a term that you do not know."
)
_PLAIN_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


class PromptedPolicy(NativePolicy):
    habits = (
        "Each turn, it writes a short thought and picks one action: a tool, or its final answer. "
        "It follows the guides loosely, and heeds little but the rules that it has just heard "
        "again. Before its first call it also hears the added and modified rules of every tool's "
        "Planning, as one list. So a Reasoning rule has to name the next action, and say what of "
        "the result goes into the answer. Such a model tends to pick whichever action it has just "
        "heard named, even in a prohibition or a condition, and to go on searching unless it "
        "hears that it has enough and is to give the final answer. It parrots placeholders and "
        'stumbles over "if" and "for each". The fewer words it hears at one moment, the better it '
        "obeys, so make no edit to a guide that is not at fault."
    )

    def __init__(self, model: Model, toolbox: Toolbox, assignment: Assignment) -> None:
        super().__init__(ToolsInPrompt(model, assignment.answer_schema), toolbox, assignment)

    def opening(self) -> list[BaseMessage]:
        *earlier, request = super().opening()
        if not self.toolbox.tools:
            return [*earlier, request]
        first = self.assignment.first_search
        if first and first.step.data.get("hits"):
            ending = self._after_result(first.step)
        elif first and not first.step.data.get("web_left_out"):
            ending = _AFTER_NO_MATCH
        else:
            question = _AFTER_REQUEST.format(" or ".join(self.toolbox.tools))
            ending = f"{question}\n{_naming_the_action(self.assignment.reminders.after_request)}"
        return [*earlier, _joined(request, HumanMessage(ending.rstrip()))]

    def resumed(self, made: Sequence[Outcome]) -> list[BaseMessage]:
        """Return the turns as they were taken. To such a model they are plain text."""
        messages = self.opening()
        for _, same_round in groupby(made, lambda outcome: outcome.step.round):
            outcomes = list(same_round)
            calls = [{"id": id, "name": s.tool, "args": s.arguments} for id, s, _ in outcomes]
            messages.append(AIMessage(outcomes[0].step.thought, tool_calls=calls))
            messages += self.report(outcomes)
        return messages

    def first_result_text(self, step: Step) -> str:
        """Return the result without its rules, which this model heeds only at the very end."""
        return f"{ALREADY_SEARCHED}\n{as_data(step.result)}"

    async def act(self, messages: list[BaseMessage], steps: Sequence[Step]) -> AIMessage:
        if not _repeats_itself(steps):
            return await super().act(messages, steps)
        return await self.model.reply(messages, tools=self.toolbox.definitions, tool_choice="none")

    def result_text(self, step: Step) -> str:
        heading = f"Result of {escape_markup(step.tool)}:"
        return "\n".join([heading, as_data(step.result), self._after_result(step)])

    def _after_result(self, step: Step) -> str:
        rules = _naming_the_action(self.assignment.reminders.after_result.get(step.tool, ""))
        return f"{_AFTER_RESULT}\n{rules}".rstrip()


@dataclass(frozen=True)
class ToolsInPrompt:
    """A model that takes `tools` and returns tool calls, made from one that can do neither."""

    inner: Model
    answer_schema: Json | None = None

    @property
    def profile(self) -> Limits:
        return self.inner.profile

    @property
    def max_tokens(self) -> int:
        return self.inner.max_tokens

    async def reply(self, messages: Sequence[BaseMessage], **options: Any) -> AIMessage:
        tools = [tool["function"] for tool in options.pop("tools", ())]
        choice = options.pop("tool_choice", None)
        turns = self._plain_turns(messages, with_tools=bool(tools))
        if not tools:
            return await self.inner.reply(turns, **options)
        system = turns.pop(0).text if isinstance(turns[0], SystemMessage) else ""
        offer = _PROMPTS.render("tools", tools=[*tools, self._final], final=FINAL)
        # The choice changes only the schema, so that the server's prefix cache stays valid.
        actions = {"none": [self._final], "required": tools}.get(choice, [*tools, self._final])
        thought = {"type": "string", "maxLength": _THOUGHT_CHARACTERS}
        schema = object_schema(thought=thought, action=call_schema(actions))
        reply = await self.inner.reply(
            [SystemMessage(f"{system}\n\n{offer}".strip()), *turns],
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "Action", "schema": schema},
            },
            **options,
        )
        return _read_action(reply, call_id=f"call_{len(messages)}_1")

    @property
    def _final(self) -> Json:
        description = "Give your final answer. This ends your work."
        parameters = self.answer_schema or _PLAIN_TEXT
        return {"name": FINAL, "description": description, "parameters": parameters}

    def _plain_turns(
        self, messages: Sequence[BaseMessage], *, with_tools: bool
    ) -> list[BaseMessage]:
        """Return the conversation in alternating text turns, which every chat template accepts."""
        turns: list[BaseMessage] = []
        for message in messages:
            if isinstance(message, AIMessage):
                text = self._as_written(message, with_tools)
                message = AIMessage(text, additional_kwargs=message.additional_kwargs)
            elif isinstance(message, ToolMessage):
                message = HumanMessage(message.text)
            if turns and turns[-1].type == message.type == "human":
                message = _joined(turns.pop(), message)
            turns.append(message)
        return turns

    def _as_written(self, message: AIMessage, with_tools: bool) -> str:
        """Return an earlier turn of the model as it would have written that turn."""
        calls = [(call["name"], call["args"]) for call in message.tool_calls]
        calls += [(call["name"] or "unknown", {}) for call in message.invalid_tool_calls]
        thought: str = message.text
        if not calls:
            if not with_tools:
                return message.text
            answer = next(json_objects(message.text), None) if self.answer_schema else None
            thought, calls = "", [(FINAL, answer or {"text": message.text})]
        return "\n".join(
            escape_markup(
                to_json({"thought": thought, "action": {"name": name, "arguments": arguments}})
            )
            for name, arguments in calls
        )


def _read_action(reply: AIMessage, call_id: str) -> AIMessage:
    """Return a reply as a tool call, or as its answer. A server may have ignored the schema."""
    if reply.tool_calls or reply.invalid_tool_calls:
        return reply
    found = next(json_objects(reply.text), {})
    action = found.get("action", found)
    action = action if isinstance(action, dict) else found | {"name": action}
    thought = str(found.get("thought") or "")
    read = AIMessage(thought, additional_kwargs=dict(reply.additional_kwargs))
    if action.get("name") == FINAL:
        given = action.get("arguments") or ""
        if isinstance(given, dict) and given.keys() == {"text"}:
            given = given["text"]
        read.content = given if isinstance(given, str) else to_json(given)
    elif "name" in action and ("arguments" in action or "action" in found):
        add_call(read, call_id, {"function": action})
    elif re.search(r'"(action|thought)"\s*:', reply.text):
        add_call(read, call_id, {"function": {"arguments": "unreadable"}})
    else:
        return reply
    return read


def _naming_the_action(rules: str) -> str:
    """Return rules with "final answer" spelled as the action, which such a model then picks."""
    return re.sub("(?i)final answer", FINAL, rules)


def _repeats_itself(steps: Sequence[Step]) -> bool:
    """Whether the last call was made twice. A small model would repeat it to its last round."""
    calls = [(step.tool, step.arguments) for step in steps if step.arguments or not step.failed]
    return len(calls) > 1 and calls[-1] == calls[-2]


def _joined(first: BaseMessage, second: BaseMessage) -> HumanMessage:
    if isinstance(first.content, str) and isinstance(second.content, str):
        return HumanMessage(f"{first.content}\n\n{second.content}")
    return HumanMessage([*blocks_of(first), *blocks_of(second)])
