"""Executing a model's tool calls, and showing it the pictures that they return."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ValidationError

from tracebuilder.runtime.chat import picture_block
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import Outage, Stop, described
from tracebuilder.runtime.journal import Journal, next_key, scope
from tracebuilder.runtime.limits import Limits, room_for_pictures
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.prompts import clip, escape_markup, scrubbed, to_json
from tracebuilder.runtime.records import faults_in
from tracebuilder.traces import Step, Task

MAX_CALLS_PER_ROUND = 6
MAX_RESULT_CHARACTERS = 6000

Block = dict[str, Any]
Picture = dict[str, str]
"""A `label` and a data `url`."""
Pictures = Sequence[Picture]
Numbered = tuple[int, Picture]
"""A picture after the number of its observation."""


class Outcome(NamedTuple):
    """What one tool call gave."""

    call_id: str
    step: Step
    pictures: Pictures


_definitions: WeakKeyDictionary[type, dict[tuple[str, str], dict[str, Any]]] = WeakKeyDictionary()


def _definition(tool: BaseTool) -> dict[str, Any]:
    """Return a tool's OpenAI definition. It is cached, because every rollout has new tools."""
    if not isinstance(tool.args_schema, type):
        return convert_to_openai_tool(tool)
    known, key = _definitions.setdefault(tool.args_schema, {}), (tool.name, tool.description)
    if key not in known:
        known[key] = convert_to_openai_tool(tool)
    return known[key]


class Toolbox:
    """The tools of one rollout.

    A tool may return a dict as its artifact. Its `pictures` are shown to the model, `failed`
    marks the step, and the rest becomes `Step.data`. There, `leads` marks what only suggests an
    answer: `True` for the whole result, or the ids of some `hits` (`id`, `title` and `text`).
    Whatever a tool raises becomes a result that the model can read.

    `outage` says that a service behind the tool was down. Where the meter has a journal, the work
    is being scored, so that ends the rollout with an `Outage` and is tried again on resuming.
    """

    def __init__(self, tools: Sequence[BaseTool], meter: Meter | None = None) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.meter = meter

    @cached_property
    def definitions(self) -> list[dict[str, Any]]:
        return [_definition(tool) for tool in self.tools.values()]

    async def answer(self, message: AIMessage, round_number: int) -> list[Outcome]:
        """Run the message's calls, and return an outcome for each, the unusable ones included."""

        def outcome(call: Any, arguments: dict[str, Any], found: dict[str, Any]) -> Outcome:
            step = Step(
                round=round_number,
                tool=call["name"] or "unknown",
                arguments=arguments,
                thought=message.text.strip(),
                result=escape_markup(clip(found["result"], MAX_RESULT_CHARACTERS)),
                failed=found.get("failed", False),
                data=found.get("data", {}),
                pictures_key=found.get("key", "") if found.get("pictures") else "",
            )
            return Outcome(call["id"] or "", step, found.get("pictures", []))

        calls = message.tool_calls
        results = await gather(
            self._run(call, f"round {round_number} call {number}")
            for number, call in enumerate(calls[:MAX_CALLS_PER_ROUND], 1)
        )
        surplus = _error(f"Only {MAX_CALLS_PER_ROUND} calls run in one round.")
        results += [surplus] * (len(calls) - len(results))
        unreadable = _error("The arguments were not a complete JSON object. Call the tool again.")
        return [
            *(outcome(c, c["args"], found) for c, found in zip(calls, results, strict=True)),
            *(outcome(call, {}, unreadable) for call in message.invalid_tool_calls),
        ]

    async def _run(self, call: ToolCall, name: str) -> dict[str, Any]:
        with scope(name):
            if not (meter := self.meter) or not (journal := meter.journal):
                return await self._execute(call)
            key, role = next_key(call["name"], call["args"]), f"tool {call['name']}"
            found: dict[str, Any] | None = journal.get(key)
            if found is None:
                found = await self._execute(call)
                if cause := found.get("data", {}).get("outage"):
                    meter.note_outage(role, outage := Outage(cause))
                    raise outage
                if not found.get("failed"):
                    meter.note_reply(role)
                journal.put(key, {"arguments": call["args"], **found})
            return {**found, "key": key}

    async def _execute(self, call: ToolCall) -> dict[str, Any]:
        if not (tool := self.tools.get(call["name"])):
            offered = ", ".join(self.tools) or "none"
            return _error(f"There is no such tool. The tools are: {offered}.")
        try:
            reply = await tool.ainvoke({**call, "id": call["id"] or "call", "type": "tool_call"})
        except Stop:
            raise
        except ValidationError as error:
            return _error(f"Wrong arguments. {faults_in(error)}")
        except ToolException as error:
            return _error(str(error))
        except Exception as error:  # A broken tool costs its result, never the rollout.
            return _error(f"The tool failed ({described(error)}).")
        if not isinstance(reply, ToolMessage):
            return {"result": scrubbed(str(reply))}
        data = dict(reply.artifact) if isinstance(reply.artifact, dict) else {}
        return {
            "result": scrubbed(reply.text),
            "failed": data.pop("failed", False) or reply.status == "error",
            "pictures": data.pop("pictures", []),
            # Through JSON, so that a live result and a replayed one cannot differ.
            "data": scrubbed(data),
        }


def _error(message: str) -> dict[str, Any]:
    return {"result": f"Error: {message}", "failed": True}


def picture_blocks(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Return the outcomes' pictures, each after its label, as the blocks of a user message."""
    return [
        block
        for outcome in outcomes
        for picture in outcome.pictures
        for block in labelled(f"Picture from {outcome.step.tool}", picture)
    ]


def labelled(origin: str, picture: Picture) -> list[Block]:
    label = escape_markup(f"{origin}: {picture['label']}")
    return [{"type": "text", "text": label}, picture_block(picture["url"])]


def task_pictures(task: Task) -> list[Block]:
    return [block for block in task.content if block["type"] != "text"]


def stored_pictures(step: Step, journal: Journal) -> Pictures:
    """Return a step's pictures from the journal. In traces they would fill the memory."""
    pictures: Pictures = (journal.get(step.pictures_key) or {}).get("pictures", [])
    return pictures


def stored_outcomes(steps: Sequence[Step], journal: Journal | None) -> list[Outcome]:
    """Return steps that are already made as if their calls had just been answered."""
    return [
        Outcome(f"made_{number}", step, stored_pictures(step, journal) if journal else ())
        for number, step in enumerate(steps, 1)
    ]


def recalled(steps: Sequence[Step], result_text: Callable[[Step], str]) -> str:
    """Return a text that tells an agent of calls that were made for it, with their results."""
    calls = (
        f"{escape_markup(f'{step.tool} {to_json(step.arguments)}')} gave:\n{result_text(step)}"
        for step in steps
    )
    return "\n\n".join(["You have already made these tool calls. Go on from there.", *calls])


def by_need(
    steps: Sequence[Step], pictures: Sequence[Pictures], wanted: Iterable[int]
) -> list[Numbered]:
    """Return the pictures of the wanted observations, with those of leads last.

    A full request drops the first pictures. `pictures` has one item for each step.
    """
    numbers = set(wanted)
    found = [(n, picture) for n, own in enumerate(pictures, 1) if n in numbers for picture in own]
    return sorted(found, key=lambda item: bool(steps[item[0] - 1].data.get("leads")))


def fitting(pictures: Sequence[Numbered], task: Task, limits: Limits) -> list[Numbered]:
    """Return as many of the last pictures as fit in one request beside the task's own."""
    room = room_for_pictures(limits, beside=task_pictures(task))
    return list(pictures[-room:]) if room > 0 else []


def after_task(task: Task, pictures: Sequence[Numbered]) -> list[Block]:
    """Return the task's blocks, followed by these pictures with their labels."""
    blocks = (labelled(f"Picture from observation {n}", picture) for n, picture in pictures)
    return [*task.content, *(block for pair in blocks for block in pair)]
