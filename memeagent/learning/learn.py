"""`learn`: the same loop for any tool-using agent. No meme is involved."""

import logging
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore

from guides.apply import ToolLike, as_tools
from guides.format import Guides, load_guides, named_for
from guides.optimizers import toolguide
from guides.run.folder import digest
from guides.run.harness import Learner
from guides.run.history import Options
from guides.run.loop import Learned, Plan, check_out
from memeagent.explanation.explainer import SAMPLING_TEMPERATURE
from memeagent.injection import with_injections
from memeagent.learning.examples import Rows, split
from memeagent.learning.judging import JudgeFunction, as_judge
from memeagent.learning.logs import Logs, Source, read_logs
from memeagent.learning.own_agent import MakeAgent, OwnAgent
from memeagent.learning.report import run_and_report
from memeagent.models.roles import Roles
from memeagent.react import Unaided, run_agent
from memeagent.settings import ROLES, load_settings, model_name
from tracebuilder.runtime.budget import Caps
from tracebuilder.runtime.chat import stated_picture_limit
from tracebuilder.runtime.concurrency import Progress, blocking, quietly
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.records import checked
from tracebuilder.runtime.tracing import tracing
from tracebuilder.toolbox import Toolbox, task_pictures
from tracebuilder.traces import Task, Trace
from tracebuilder.verifier import ModelVerifier

log = logging.getLogger(__name__)

PROMPT = "Answer the user's question, using your tools where they help."
_WITHHELD = {"prompt": "", "withheld": "system prompt"}


async def alearn(
    model: BaseChatModel | None = None,
    tools: Sequence[ToolLike] = (),
    examples: Rows = (),
    judge: JudgeFunction | BaseChatModel | None = None,
    *,
    out: str | os.PathLike[str],
    agent: MakeAgent | None = None,
    logs: Source | None = None,
    prompt: str = PROMPT,
    record_prompt: bool = False,
    validation: Rows | None = None,
    guides: Guides | str | os.PathLike[str] | None = None,
    curator: BaseChatModel | None = None,
    context: Any = None,
    store: BaseStore | None = None,
    epochs: int = 3,
    group_size: int = 8,
    pass_mark: float = 0.66,
    max_rounds: int = 5,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    concurrency: int = 8,
    timeout: float = 300,
    fresh: bool = False,
    progress: Progress | None = None,
    callbacks: Callbacks = None,
    **settings: Any,
) -> Learned:
    """Learn guides for `agent(tools, prompt)`, or for a plain loop of `model` over the tools.

    An example has a `question` (text, or OpenAI-style content blocks), a `reference`, and
    optionally an `id`. `logs` are conversations with feedback, in their place or beside them.
    The tools are really executed, many times and side by side. `curator` edits the guides and
    verifies traces. It defaults to a judge that is a model, to `model`, and then to the settings.

    Raises:
        SetupError: An example or an argument cannot be used.
        RoleFailed: A model or the agent stopped serving. Calling again resumes the run.
    """
    if not 0 < pass_mark <= 1 or concurrency < 1 or timeout <= 0:
        raise SetupError(
            "pass_mark must be over 0 and at most 1, concurrency at least 1, and timeout over 0."
        )
    if not all(isinstance(one, BaseChatModel | None) for one in (model, curator)):
        raise SetupError("model and curator must be LangChain chat models, with no tools bound.")
    if agent is not None and not callable(agent):
        raise SetupError("agent must be a function of (tools, prompt) that returns your agent.")
    if settings:
        load_settings(**settings)  # Refuses a misspelt keyword, even where no setting is needed.
    folder = Path(out).expanduser()
    check_out(folder, Path(guides) if isinstance(guides, str | os.PathLike) else None)
    made = as_tools(tools, for_guides=True)
    logged = Logs() if logs is None else read_logs(logs, pass_mark)
    learning, held = split(examples, validation)
    if not learning and not logged.examples:
        raise SetupError("There are no examples. Give some, each a 'question' and a 'reference'.")
    is_judge = isinstance(judge, BaseChatModel) or callable(judge)
    if (learning or held or judge is not None) and not is_judge:
        raise SetupError("judge must be a chat model, or a function that scores an answer.")
    if (learning or held) and model is None and agent is None:
        raise SetupError("Nothing could answer the examples. Give a model, or your agent.")
    if not held and not learning:
        log.warning("There is no validation to gate on, so every edit is kept untested.")
    if prompt == PROMPT and logged.prompts:
        prompt = logged.prompts.most_common(1)[0][0]
    known = made or logged.tools
    start = guides if isinstance(guides, Guides) else load_guides(guides) if guides else Guides()
    start = named_for(start, [tool.name for tool in known])
    definitions = Toolbox(known).definitions
    shared = record_prompt or prompt == PROMPT
    with_reference = {e.id for e in (*learning, *logged.examples) if e.reference}

    def runnable(task: Task) -> list[BaseTool]:
        return [with_injections(tool, task, context, store) for tool in known]

    def learner(meter: Meter) -> Learner:
        acting = meter.model("builder" if agent else "agent", model or teacher)

        async def rollout(task: Task, guides: Guides, toolbox: Toolbox) -> Trace:
            system = f"{prompt}\n\n{guides.prompt(toolbox.tools)}".strip()
            messages = [SystemMessage(system), HumanMessage([*task.content])]
            return await run_agent(
                Unaided(acting, toolbox), messages, toolbox, max_rounds=max_rounds
            )

        own = OwnAgent(agent, made, prompt, meter, timeout, context) if agent else None
        return Learner(
            purpose=prompt,
            rollout=own.rollout if own else rollout,
            tools=runnable,
            builder_tools=lambda task: (
                runnable(task) if made and judge and task.id in with_reference else []
            ),
            judge=as_judge(judge, meter),
            verifier=ModelVerifier(meter.model("verifier", teacher), pictures),
            builder_model=acting,
            curator_model=meter.model("curator", teacher),
            curator_pictures=pictures,
            agent_model=model_name(model) if model and not agent else "",
            logged=logged.attempts,
        )

    async with AsyncExitStack() as stack:
        given = curator or (judge if isinstance(judge, BaseChatModel) else model)
        teacher = given or await _from_settings(stack, timeout=timeout, **settings)
        # A teacher that is shown no picture in the tasks may have been chosen without vision.
        sees = teacher is model or any(task_pictures(example.task) for example in learning)
        pictures = stated_picture_limit(teacher) if sees else 0
        plan = Plan(
            [*logged.examples, *learning],
            held,
            start,
            folder,
            checked(
                Options,
                epochs=epochs if learning else 1,
                group_size=group_size,
                pass_mark=pass_mark,
                full_marks=1,
                max_rounds=max_rounds,
            ),
            toolguide,
            config={
                "model": model_name(agent or model) if agent or model else "logs",
                "judge": model_name(judge) if judge else "the logs",
                "curator": model_name(teacher),
                "the prompt": digest(prompt),
                "the tools": {d["function"]["name"]: digest(d) for d in definitions},
                "the logs": {id: digest(one.model_dump()) for id, one in logged.attempts.items()},
            },
            caps=checked(Caps, calls=max_calls, tokens=max_tokens),
            concurrency=concurrency,
            fresh=fresh,
            agent={"prompt": prompt, "tools": definitions} | ({} if shared else _WITHHELD),
            gated=bool(learning or held),
        )
        with tracing(callbacks):
            return await run_and_report(plan, learner, progress or quietly)


learn = blocking(alearn, keep_loop=lambda keywords: True)


async def _from_settings(stack: AsyncExitStack, **given: Any) -> BaseChatModel:
    settings = load_settings(**given)
    if not any(own.model or own.base_url for own in map(settings.of, ROLES)):
        raise SetupError(
            "A model has to write the guides. Give a LangChain chat model as `model`, or an "
            "endpoint as base_url, --base-url or MEMEAGENT_BASE_URL."
        )
    roles = await stack.enter_async_context(Roles(settings))
    return await roles.model(await roles.choice("curator"), "curator", SAMPLING_TEMPERATURE)
