"""Logged conversations with feedback, read as rollouts that have already been judged."""

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

from langchain_core.tools import BaseTool, StructuredTool
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from guides.apply import TOOL_NAME
from guides.run.folder import digest
from memeagent.learning.log_formats import chat_messages, chat_tools
from memeagent.learning.recording import result_text
from tooling.tables import Row, read_table
from tracebuilder.groups import Attempt
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.prompts import scrubbed
from tracebuilder.runtime.records import faults_in
from tracebuilder.runtime.streaks import FAILURES_IN_A_ROW
from tracebuilder.traces import Example, Step, Task, Trace, Verdict

log = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any] | Row]


def _text(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(block, dict) for block in content):
        return "\n".join(str(block["text"]) for block in content if "text" in block)
    return "" if content is None else content


def _number(score: Any) -> Any:
    """Return a score as a number if it is one, with a decimal point or comma."""
    try:
        number = float(score.replace(",", ".") if isinstance(score, str) else score)
    except (TypeError, ValueError, OverflowError):
        return score
    return None if math.isnan(number) else number


Text = Annotated[str, BeforeValidator(_text)]


class _Function(BaseModel):
    name: str
    arguments: Any = "{}"
    description: Text = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class _Call(BaseModel):
    """A tool call or a tool's definition, which have the same shape in a log."""

    id: str = ""
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Text = ""
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Conversation(BaseModel, coerce_numbers_to_str=True):
    messages: Annotated[list[_Message], BeforeValidator(chat_messages)]
    id: str | None = None
    score: Annotated[float | None, BeforeValidator(_number)] = Field(None, ge=0, le=1)
    comment: Text = Field("", validation_alias=AliasChoices("comment", "feedback"))
    correction: Text = Field(
        "", validation_alias=AliasChoices("corrected_answer", "correction", "reference")
    )
    tools: Annotated[list[_Call] | None, BeforeValidator(chat_tools)] = None
    system: Text = Field("", validation_alias=AliasChoices("system", "instructions"), exclude=True)
    """The prompt, which Anthropic and the Responses API keep beside the messages."""


@dataclass
class Logs:
    """Logged conversations, as examples with a judged attempt each, and their prompts and tools."""

    examples: list[Example] = field(default_factory=list)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    prompts: Counter[str] = field(default_factory=Counter)
    _tools: dict[str, _Function] = field(default_factory=dict)

    @property
    def tools(self) -> list[BaseTool]:
        """The tools that the logs define or call. They can get a guide, but cannot be run."""
        return [
            StructuredTool(name=name, description=tool.description, args_schema=tool.parameters)
            for name, tool in self._tools.items()
            if TOOL_NAME.fullmatch(name)
        ]

    def remove(self, ids: Collection[str]) -> None:
        self.examples = [example for example in self.examples if example.id not in ids]
        self.attempts = {id: one for id, one in self.attempts.items() if id not in ids}

    def add(self, said: _Conversation, pass_mark: float) -> None:
        asked = [place for place, message in enumerate(said.messages) if message.role == "user"]
        last = said.messages[-1] if asked else None
        if not last or last.role != "assistant" or last.tool_calls or not last.content:
            raise SetupError("must hold a user's message, and end with the assistant's answer.")
        name = said.id or digest(said.model_dump())
        if name in self.attempts:
            raise SetupError("repeats an earlier row or its id. Give each its own.")
        trace = Trace(steps=tuple(_steps(said.messages[asked[-1] :])), answer=last.content)
        turns = [m for m in said.messages[: asked[-1]] if m.role in ("user", "assistant")]
        earlier = [f"Earlier, the {m.role} wrote: {m.content}" for m in turns if m.content]
        words = said.messages[asked[-1]].content
        content = [{"type": "text", "text": "\n".join([*earlier, words])}]
        score = 0.0 if said.score is None and said.correction else said.score
        verdict = Verdict(scores={} if score is None else {"score": score}, feedback=said.comment)
        # An accepted answer is as good as a reference, and must not leak either.
        reference = said.correction or (last.content if verdict.total >= pass_mark else "")
        self.examples.append(
            Example(task=Task(id=name, content=content, words=words), reference=reference)
        )
        self.attempts[name] = Attempt(trace=trace, verdict=verdict)
        self.prompts.update(m.content for m in said.messages if m.role in ("system", "developer"))
        self.prompts.update(filter(None, [said.system]))
        called = {step.tool: _Function(name=step.tool) for step in trace.steps}
        self._tools = called | self._tools | {t.function.name: t.function for t in said.tools or ()}


def _steps(messages: list[_Message]) -> Iterator[Step]:
    rounds = (place for place, message in enumerate(messages) if message.tool_calls)
    for number, place in enumerate(rounds, 1):
        # Some servers number their calls anew in each round, so the nearest result counts.
        results = {message.tool_call_id: message.content for message in reversed(messages[place:])}
        # Where a log has no ids, as Ollama's has not, results come in the order of the calls.
        unnamed = (m.content for m in messages[place:] if m.role == "tool" and not m.tool_call_id)
        for call in messages[place].tool_calls or ():
            result = results[call.id] if call.id and call.id in results else next(unnamed, "")
            yield Step(
                round=number,
                tool=call.function.name,
                arguments=_arguments(call.function.arguments),
                thought=messages[place].content,
                result=result_text(result),
            )


def _arguments(given: Any) -> dict[str, Any]:
    try:
        value = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        value = given
    return dict(scrubbed(value if isinstance(value, dict) else {"unreadable": value}))


def read_logs(source: Source, pass_mark: float, limit: int | None = None) -> Logs:
    """Read the first `limit` rows. Broken ones and those without feedback are left out.

    Raises:
        SetupError: The scores are on another scale, several rows in a row are broken, or none can
            be learned from.
    """
    logs, streak, unrated = Logs(), 0, 0
    # An iterator may never end. Any other source shows its scale in all of its rows.
    rows = list(islice(rows_of(source, "Log"), limit if isinstance(source, Iterator) else None))
    _check_scale(rows)
    for row in rows[:limit]:
        try:
            if row.problem:
                raise SetupError(row.problem)
            plain = scrubbed(_as_data(row.fields))
            given = {name: value for name, value in plain.items() if value != ""}
            said = _Conversation.model_validate(given)
            if said.score is None and not said.comment and not said.correction:
                unrated += 1
            else:
                logs.add(said, pass_mark)
            streak = 0
        except (SetupError, ValidationError) as error:
            cause = f"{faults_in(error)}." if isinstance(error, ValidationError) else error
            if (streak := streak + 1) == FAILURES_IN_A_ROW:
                raise SetupError(
                    f"{streak} rows in a row cannot be used. The last is {row.where}: {cause} "
                    "A row has 'messages', and a 'score' from 0 to 1, a 'comment' or a "
                    "'corrected_answer'."
                ) from None
            log.warning("Left out: %s: %s", row.where, cause)
    if not logs.examples:
        raise SetupError(
            "No logged conversation has feedback. Give some a 'score', a 'comment' or a "
            "'corrected_answer'."
        )
    if unrated:
        log.warning("Conversations that have no feedback, and are left out: %d.", unrated)
    return logs


def _check_scale(rows: list[Row]) -> None:
    """Refuse scores outside 0 to 1, because a 1 beside them may be the worst and not the best."""
    scores = [(_number(row.fields.get("score")), row.where) for row in rows]
    numbers = [(score, where) for score, where in scores if isinstance(score, float)]
    if outside := next((where for score, where in numbers if not 0 <= score <= 1), None):
        raise SetupError(
            f"The scores run from {min(numbers)[0]:g} to {max(numbers)[0]:g} (see {outside}), but "
            "must be on a scale from 0 to 1. Write each as (score - worst) / (best - worst)."
        )


def _as_data(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row whose messages are plain data, if a program gave them as objects."""
    if not isinstance(messages := fields.get("messages"), list | tuple):
        return dict(fields)
    plain = [one.model_dump() if isinstance(one, BaseModel) else one for one in messages]
    return {**fields, "messages": plain}


def rows_of(source: Source, label: str) -> Iterable[Row]:
    """Return a table's rows, or a caller's mappings as rows that are named after `label`."""
    if isinstance(source, str | os.PathLike):
        return read_table(Path(source).expanduser(), known=["messages", "question", "reference"])
    return (_as_row(given, f"{label} {number}") for number, given in enumerate(source, 1))


def _as_row(given: object, where: str) -> Row:
    if isinstance(given, Mapping):
        return Row(where, dict(given))
    return given if isinstance(given, Row) else Row(where, problem="is not a mapping.")
