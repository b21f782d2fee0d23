"""`learn`: the same loop for any tool-using agent. No meme is involved."""

import asyncio
import inspect
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsFloat

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from pydantic import BaseModel, Field

from guides.apply import ToolLike, as_tools
from guides.format import Guides, load_guides
from guides.optimizers import toolguide
from guides.run.folder import digest
from guides.run.harness import Learner
from guides.run.history import Options
from guides.run.loop import Learned, Plan, check_out, held_out, run_plan
from memeagent.react import Unaided, run_agent
from tracebuilder.runtime.budget import Caps
from tracebuilder.runtime.chat import ask, bounded, stated_picture_limit
from tracebuilder.runtime.concurrency import Progress, blocking, quietly
from tracebuilder.runtime.errors import ReplyError, SetupError
from tracebuilder.runtime.journal import next_key
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.runtime.records import checked
from tracebuilder.runtime.tracing import tracing
from tracebuilder.toolbox import Toolbox, task_pictures
from tracebuilder.traces import Example, Judge, Task, Trace, Verdict
from tracebuilder.verifier import ModelVerifier

Score = float | tuple[float, str] | None
"""From 0 to 1, optionally with feedback for the curator. None leaves the answer unscored."""
JudgeFunction = Callable[[str, str, str], Score | Awaitable[Score]]
"""Given the question, the answer and the reference."""


_PROMPTS = Prompts("memeagent")


class Grade(BaseModel):
    reason: str = bounded("", characters=300)
    score: int = Field(ge=0, le=10)


async def alearn(
    model: BaseChatModel,
    tools: Sequence[ToolLike],
    examples: Iterable[Mapping[str, Any]],
    judge: JudgeFunction | BaseChatModel,
    *,
    out: str | os.PathLike[str],
    prompt: str = "Answer the user's question, using your tools where they help.",
    validation: Iterable[Mapping[str, Any]] | None = None,
    guides: Guides | str | os.PathLike[str] | None = None,
    curator: BaseChatModel | None = None,
    epochs: int = 3,
    group_size: int = 8,
    pass_mark: float = 0.66,
    max_rounds: int = 5,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    concurrency: int = 8,
    fresh: bool = False,
    progress: Progress | None = None,
    callbacks: Callbacks = None,
) -> Learned:
    """Learn guides for an agent made of `model`, `tools` and the system `prompt`.

    An example has a `question` (text, or OpenAI-style content blocks), a `reference`, and
    optionally an `id`. The tools are really executed, many times and side by side. `curator`
    edits the guides and verifies traces; it defaults to a judge that is a model, else to `model`.

    Raises:
        SetupError: An example or an argument cannot be used.
        RoleFailed: A model stopped serving. Calling again resumes the run.
    """
    if not 0 < pass_mark <= 1 or concurrency < 1:
        raise SetupError("pass_mark must be over 0 and at most 1, and concurrency at least 1.")
    if not isinstance(model, BaseChatModel) or not isinstance(curator or model, BaseChatModel):
        raise SetupError("model and curator must be LangChain chat models, with no tools bound.")
    if not (isinstance(judge, BaseChatModel) or callable(judge)):
        raise SetupError("judge must be a chat model, or a function that scores an answer.")
    folder = Path(out).expanduser()
    check_out(folder, Path(guides) if isinstance(guides, str | os.PathLike) else None)
    made = as_tools(tools)
    definitions = Toolbox(made).definitions
    if odd := [tool.name for tool in made if not re.fullmatch(r"[\w-]+", tool.name)]:
        raise SetupError(f"The tool name {odd[0]!r} cannot name a file. Use letters, _ and -.")
    learning, held = _split(examples, validation)
    teacher = curator or (judge if isinstance(judge, BaseChatModel) else model)
    # A teacher that is shown no picture in the tasks may have been chosen without vision.
    sees = teacher is model or any(task_pictures(example.task) for example in learning)
    pictures = stated_picture_limit(teacher) if sees else 0

    def learner(meter: Meter) -> Learner:
        agent = meter.model("agent", model)

        async def rollout(task: Task, guides: Guides, toolbox: Toolbox) -> Trace:
            system = f"{prompt}\n\n{guides.prompt(toolbox.tools)}".strip()
            messages = [SystemMessage(system), HumanMessage([*task.content])]
            return await run_agent(
                Unaided(agent, toolbox), messages, toolbox, max_rounds=max_rounds
            )

        return Learner(
            purpose=prompt,
            rollout=rollout,
            tools=lambda task: made,
            judge=_judge(judge, meter),
            verifier=ModelVerifier(meter.model("verifier", teacher), pictures),
            builder_model=agent,
            curator_model=meter.model("curator", teacher),
            curator_pictures=pictures,
            agent_model=_name(model),
        )

    plan = Plan(
        learning,
        held,
        guides if isinstance(guides, Guides) else load_guides(guides) if guides else Guides(),
        folder,
        checked(
            Options,
            epochs=epochs,
            group_size=group_size,
            pass_mark=pass_mark,
            full_marks=1,
            max_rounds=max_rounds,
        ),
        toolguide,
        config={
            "model": _name(model),
            "judge": _name(judge),
            "curator": _name(teacher),
            "the prompt": digest(prompt),
            "the tools": {d["function"]["name"]: digest(d) for d in definitions},
        },
        caps=checked(Caps, calls=max_calls, tokens=max_tokens),
        concurrency=concurrency,
        fresh=fresh,
        agent={"prompt": prompt, "tools": definitions},
    )
    with tracing(callbacks):
        return await run_plan(plan, learner, progress or quietly)


learn = blocking(alearn, keep_loop=True)


def _name(thing: object) -> str:
    names = (getattr(thing, field, None) for field in ("model_name", "model", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(thing).__name__)


def _read(rows: Iterable[Mapping[str, Any]], label: str, seen: dict[str, str]) -> list[Example]:
    examples = []
    for number, row in enumerate(rows, 1):
        where = f"{label} {number}"
        if not isinstance(row, Mapping) or not row.get("question") or row.get("reference") is None:
            raise SetupError(f"{where} needs a 'question' and a 'reference'.")
        question = row["question"]
        content = [{"type": "text", "text": question}] if isinstance(question, str) else question
        if not isinstance(content, list) or not all(
            isinstance(block, dict) and "type" in block for block in content
        ):
            raise SetupError(f"{where}: a question is text, or a list of content blocks.")
        name = digest(question) if row.get("id") is None else str(row["id"])
        if seen.setdefault(name, where) != where:
            same = "question" if row.get("id") is None else "id"
            raise SetupError(f"{where} has the same {same} as {seen[name].lower()}. Drop one.")
        words = "\n".join(str(block["text"]) for block in content if "text" in block)
        task = Task(id=name, content=content, words=words)
        examples.append(Example(task=task, reference=str(row["reference"])))
    return examples


def _split(
    rows: Iterable[Mapping[str, Any]], validation: Iterable[Mapping[str, Any]] | None
) -> tuple[list[Example], list[Example]]:
    seen: dict[str, str] = {}
    if not (examples := _read(rows, "Example", seen)):
        raise SetupError("There are no examples. Give some, each a 'question' and a 'reference'.")
    if validation is not None:
        return examples, _read(validation, "Validation example", seen)
    ids = held_out([example.id for example in examples])
    return [e for e in examples if e.id not in ids], [e for e in examples if e.id in ids]


def _scored(given: object) -> dict[str, Any]:
    score, feedback = given if isinstance(given, tuple) and len(given) == 2 else (given, "")
    if score is not None and not (isinstance(score, SupportsFloat) and 0 <= float(score) <= 1):
        raise SetupError(
            f"The judge gave {given!r}. Return a score from 0 to 1, or (score, feedback)."
        )
    return {"score": None if score is None else float(score), "feedback": str(feedback or "")}


def _judge(judge: JudgeFunction | BaseChatModel, meter: Meter) -> Judge:
    async def by_model(example: Example, answer: str) -> Verdict:
        assert isinstance(judge, BaseChatModel)
        prompt = _PROMPTS.render("grade", example=example, answer=answer)
        grade = await ask(meter.model("judge", judge), Grade, prompt)
        return Verdict(scores={"score": grade.score / 10}, feedback=grade.reason)

    async def by_function(example: Example, answer: str) -> Verdict:
        assert not isinstance(judge, BaseChatModel) and meter.journal
        # The function may itself ask a model, so its verdicts are journalled like any call.
        key = next_key("judge", answer)
        if (stored := meter.journal.get(key)) is None:
            # In a thread, or a judge that waits for a server would hold up every rollout.
            given = await asyncio.to_thread(judge, example.task.words, answer, example.reference)
            stored = _scored(await given if inspect.isawaitable(given) else given)
            meter.journal.put(key, stored)
        if stored["score"] is None:
            raise ReplyError("The judge gave no score.")
        return Verdict(scores={"score": stored["score"]}, feedback=stored["feedback"])

    return by_model if isinstance(judge, BaseChatModel) else by_function
