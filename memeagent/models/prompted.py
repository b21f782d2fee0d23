"""Tool calls for a model that has none of its own.

The tools are listed in its system prompt, and each reply is one JSON action under a schema.
Callers still bind tools and read `tool_calls`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from memeagent.models.window import SPARE
from memeagent.models.wire import Json, add_call
from tracebuilder.runtime.chat import blocks_of, json_objects
from tracebuilder.runtime.prompts import Prompts, escape_markup, to_json

ANSWER_SCHEMA = "answer_schema"
"""In the `additional_kwargs` of a system message: the JSON schema of the final answer."""
REMINDERS = "reminders"
"""Likewise: rules to say again. By tool, those for its result; under "", those for the request."""
ACTION = "Action"
FINAL = "final_answer"
THOUGHT_CHARACTERS = 300

_PROMPTS = Prompts("memeagent")
# A small model heeds only the end of its prompt. Without these it answers at once.
_AFTER_REQUEST = "First find out what you do not know yet. Which tool do you call: {}?"
_AFTER_RESULT = (
    "Say what this result tells you. If you still lack something, make a different call. "
    f"Otherwise give the {FINAL}, with the names and facts that you found."
)
_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def record(**fields: Json) -> Json:
    """The schema of an object with exactly these fields, in this order."""
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def call_schema(tools: Sequence[Json]) -> Json:
    """One call to any of the tools, as `{"name": ..., "arguments": {...}}`."""
    closed = {"type": "object", "additionalProperties": False}
    return {
        "anyOf": [
            record(name={"const": tool["name"]}, arguments=closed | tool.get("parameters", {}))
            for tool in tools
        ]
    }


@dataclass(frozen=True)
class PromptedTools:
    tools: list[Json]
    answer: Json | None = None
    choice: str | None = None
    """As OpenAI's `tool_choice`. It changes only the schema, so that the prompt stays cached."""

    @classmethod
    def of(cls, messages: Sequence[BaseMessage], options: Json) -> "PromptedTools":
        return cls(
            [tool["function"] for tool in options.get("tools", ())],
            messages[0].additional_kwargs.get(ANSWER_SCHEMA),
            "none" if _repeats_itself(messages) else options.get("tool_choice"),
        )

    @property
    def schema(self) -> Json:
        actions = [] if self.choice == "none" else [*self.tools]
        actions += [] if self.choice == "required" else [self._final]
        thought = {"type": "string", "maxLength": THOUGHT_CHARACTERS}
        return record(thought=thought, action=call_schema(actions))

    def options(self, options: Json) -> Json:
        """A request's options, with the action's schema in place of the tools."""
        kept = {name: value for name, value in options.items() if not name.startswith("tool")}
        wanted = {"type": "json_schema", "json_schema": {"name": ACTION, "schema": self.schema}}
        return kept | {"response_format": wanted} if self.tools else kept

    def render(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The conversation in alternating plain turns, which every chat template accepts."""
        turns: list[BaseMessage] = []
        names: dict[str | None, str] = {}
        reminders = messages[0].additional_kwargs.get(REMINDERS, {})
        for message in messages:
            if isinstance(message, AIMessage):
                names |= {call["id"]: call["name"] for call in message.tool_calls}
                names |= {call["id"]: "the call" for call in message.invalid_tool_calls}
                message = AIMessage(self._action(message))
            elif isinstance(message, ToolMessage):
                name = escape_markup(names.get(message.tool_call_id, "the call"))
                lines = f"Result of {name}:", message.text, _AFTER_RESULT, reminders.get(name)
                message = HumanMessage("\n".join(filter(None, lines)))
            elif _is_request(message) and self.tools and not names:
                offered = " or ".join(tool["name"] for tool in self.tools)
                asked = f"{_AFTER_REQUEST.format(offered)}\n{reminders.get('', '')}"
                message = _joined(message, HumanMessage(asked.rstrip()))
            if turns and turns[-1].type == message.type == "human":
                message = _joined(turns.pop(), message)
            turns.append(message)
        if not self.tools:
            return turns
        system = turns.pop(0).text if isinstance(turns[0], SystemMessage) else ""
        offer = _PROMPTS.render("tools", tools=[*self.tools, self._final], final=FINAL)
        return [SystemMessage(f"{system}\n\n{offer}".strip()), *turns]

    def read(self, reply: AIMessage, turn: int) -> AIMessage:
        """The reply as a tool call, or as its answer. A server may not have kept to the schema."""
        if not self.tools or reply.tool_calls or reply.invalid_tool_calls:
            return reply
        found = next(json_objects(reply.text), {})
        action = found.get("action", found)
        action = action if isinstance(action, dict) else found | {"name": action}
        read = AIMessage(str(found.get("thought") or ""), usage_metadata=reply.usage_metadata)
        if action.get("name") == FINAL:
            given = action.get("arguments") or ""
            if isinstance(given, dict) and given.keys() == {"text"}:
                given = given["text"]
            read.content = given if isinstance(given, str) else to_json(given)
        elif "name" in action and ("arguments" in action or "action" in found):
            add_call(read, f"call_{turn}_1", {"function": action})
        elif re.search(r'"(action|thought)"\s*:', reply.text):
            add_call(read, f"call_{turn}_1", {"function": {"arguments": "unreadable"}})
        else:
            return reply
        return read

    @property
    def _final(self) -> Json:
        description = "Give your final answer. This ends your work."
        return {"name": FINAL, "description": description, "parameters": self.answer or _TEXT}

    def _action(self, message: AIMessage) -> str:
        """An earlier turn as the model would have written it."""
        calls = [(call["name"], call["args"]) for call in message.tool_calls]
        calls += [(call["name"] or "unknown", {}) for call in message.invalid_tool_calls]
        thought: str = message.text
        if not calls:
            if not self.tools:
                return message.text
            answer = next(json_objects(message.text), None) if self.answer else None
            thought, calls = "", [(FINAL, answer or {"text": message.text})]
        return "\n".join(
            escape_markup(
                to_json({"thought": thought, "action": {"name": name, "arguments": arguments}})
            )
            for name, arguments in calls
        )


def _is_request(message: BaseMessage) -> bool:
    """A demonstration is none. Asked for a tool and answered at once, it would teach just that."""
    return isinstance(message, HumanMessage) and not message.additional_kwargs.get(SPARE)


def _repeats_itself(messages: Sequence[BaseMessage]) -> bool:
    """A small model that has made one call twice goes on making it until its rounds run out."""
    turns = [message for message in messages if isinstance(message, AIMessage)]
    made = [[(call["name"], call["args"]) for call in turn.tool_calls] for turn in turns]
    return len(made) > 1 and bool(made[-1]) and made[-1] == made[-2]


def _joined(first: BaseMessage, second: BaseMessage) -> HumanMessage:
    if isinstance(first.content, str) and isinstance(second.content, str):
        return HumanMessage(f"{first.content}\n\n{second.content}")
    return HumanMessage([*blocks_of(first), *blocks_of(second)])
