"""`learn`: the same loop for any tool-using agent. No meme is involved."""

import logging
import os
from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore

from guides.apply import ToolLike, as_tools
from guides.format import Guides, load_guides, named_for
from guides.run.folder import digest
from guides.run.harness import Teachers
from guides.run.loop import Learned, check_output_folder
from memeagent.agent.policies import with_tool_calls
from memeagent.evaluation.judges.function import JudgeFunction
from memeagent.evaluation.seen import Marks
from memeagent.learning import costs
from memeagent.learning.examples import Rows, split
from memeagent.learning.given_roles import GivenRoles
from memeagent.learning.logs import Logs, Source, read_logs
from memeagent.learning.own_agent import PASS_MARK, PROMPT, MakeAgent
from memeagent.learning.plan import Plan, check_limit
from memeagent.learning.running import Setup, learn_guides
from memeagent.learning.testing import SHARE, TestSet, share_in
from memeagent.learning.unseen_examples import hold_out, read_examples, unseen
from memeagent.models.callers import CallersModel
from memeagent.models.roles import SAMPLING_TEMPERATURE, Roles
from memeagent.settings import load_settings, model_name
from tracebuilder.runtime.chat import estimate_tokens
from tracebuilder.runtime.concurrency import Progress, blocking
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.tracing import tracing
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Example, Task
from tracebuilder.verifier import ModelVerifier

log = logging.getLogger(__name__)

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
    test: Source | None = None,
    guides: Guides | str | os.PathLike[str] | None = None,
    curator: BaseChatModel | None = None,
    context: Any = None,
    store: BaseStore | None = None,
    remind: bool = False,
    keep_facts: bool | None = None,
    concurrency: int = 8,
    timeout: float = 300,
    method: str = "mememind",
    preset: Literal["paper"] | None = None,
    limit: int | None = None,
    effort: Literal["light", "medium", "heavy"] | None = None,
    epochs: int | None = None,
    group_size: int | None = None,
    batch_size: int | None = None,
    pass_mark: float = PASS_MARK,
    max_rounds: int = 5,
    early_stop: bool = True,
    tracebuilder: bool = True,
    tool_guides: bool = True,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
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
    `test` is further examples, or a share such as "30%", to score before and after learning.
    `keep_facts` lets rules hold a business's names and facts. It is off unless a setting says so.
    `remind` is as for `apply_guides`. The options from `method` on are those of `adapt`.

    Raises:
        SetupError: An example or an argument cannot be used.
        RoleFailed: A model or the agent stopped serving. Calling again resumes the run.
    """
    arguments = dict(locals())
    check_limit(limit)
    if pass_mark == 0 or concurrency < 1 or timeout <= 0:
        raise SetupError("pass_mark must be over 0, concurrency at least 1, and timeout over 0.")
    if logs is not None and isinstance(model, str):  # It names the model at `base_url`.
        settings["model"], model = model, None
    loaded = load_settings(timeout=timeout, keep_facts=keep_facts, effort=effort, **settings)
    plan = Plan.from_arguments(
        arguments | loaded.model_dump(include={"keep_facts", "effort"}), full_marks=1
    )
    given = GivenRoles(model, agent, judge, curator)
    check_output_folder(plan.out, guides)
    runnable = as_tools(tools, for_guides=True)
    logged = Logs() if logs is None else read_logs(logs, pass_mark, limit)
    rows: Rows = islice(examples, limit)
    test = loaded.test if test is None else test
    if share := share_in(test):
        rows, offered = hold_out(share, rows, logged)
    else:
        offered = [] if test is None else read_examples(test, pass_mark, "Test example")
    asked, held = split(rows, validation)
    _check_data(given, logged, asked, held, method)
    if not asked:  # A logged rollout has nothing to say about the guides of a second epoch.
        plan = plan.with_options(epochs=1)
    if prompt == PROMPT and logged.prompts:
        prompt = logged.prompts.most_common(1)[0][0]
    train, known = [*logged.examples, *asked], runnable or logged.tools
    start = guides if isinstance(guides, Guides) else load_guides(guides) if guides else Guides()
    train = [example.under(prompt) for example in train] if prompt != PROMPT else train
    start = named_for(start, [tool.name for tool in known])
    owners = given.owners(loaded, rolls_out=bool(asked or held), builds=bool(runnable and judge))
    tested = unseen(offered, [*train, *held], Marks.of_guides(start))
    testers = given.test_owners(loaded, lacks_tools=bool(known and not runnable)) if tested else {}
    if dry_run:
        first_prompt = estimate_tokens([], prompt + start.prompt()) + 500
        sizes = {"examples": len(train), "validation": len(held), "test": len(tested)}
        sizes["tools"] = len(known)
        summary = costs.forecast(
            plan, loaded, owners, first_prompt=first_prompt, testers=testers, **sizes
        )
        return Learned(start, plan.out, plan.run, summary)
    definitions = Toolbox(known).definitions
    recorded_agent = {"prompt": prompt, "tools": definitions}
    if not record_prompt and prompt != PROMPT:
        recorded_agent |= _WITHHELD
    with_reference = {example.id for example in train if example.reference}

    roles = Roles(loaded)

    async def set_up(meter: Meter) -> Setup:
        teacher = await given.teacher(roles, asked)
        shared: dict[str, Any] = {"purpose": prompt, "given_tools": known, "meter": meter}
        shared |= {"remind": plan.options.remind, "context": context, "store": store}
        learner = given.learner(max_rounds, timeout, **shared)
        test_set = None
        if tested:
            players = await given.test_players(roles, learner, max_rounds, **shared)
            test_set = TestSet(tested, *players, seen=len(offered) - len(tested))

        def builder_tools(task: Task) -> Sequence[BaseTool]:
            return learner.tools(task) if runnable and judge and task.id in with_reference else []

        building = CallersModel.of(model) if model else teacher
        teachers = Teachers(
            given.open_judge(meter),
            ModelVerifier(meter.model("verifier", teacher)),
            with_tool_calls(meter.model(given.builder_role, building), building.profile),
            builder_tools,
            curator=meter.model("curator", teacher),
        )
        facts = {
            "model": model_name(agent or model) if agent or model else "logs",
            "judge": teachers.judge.name,
            "curator": teacher.model_name,
            "the prompt": digest(prompt),
            "the tools": {one["function"]["name"]: digest(one) for one in definitions},
            "the logs": {id: digest(one.model_dump()) for id, one in logged.attempts.items()},
            SHARE: str(share or "none"),
        }
        return Setup(
            learner,
            teachers,
            train,
            held,
            start,
            facts,
            recorded_agent,
            logged.attempts,
            Marks.of_questions([example.task for example in (*train, *held)]),
            test_set,
        )

    async with roles:
        with tracing(callbacks):
            return await learn_guides(
                plan,
                set_up,
                roles,
                temperatures={} if given.given_teacher else {"curator": SAMPLING_TEMPERATURE},
                prices=costs.prices_of(loaded, {**testers, **owners}, plan.caps),
                concurrency=concurrency,
            )


learn = blocking(alearn, keep_loop=lambda keywords: True)


def _check_data(
    given: GivenRoles, logged: Logs, asked: Sequence[Example], held: Sequence[Example], method: str
) -> None:
    if not asked and not logged.examples:
        raise SetupError("There are no examples. Give some, each a 'question' and a 'reference'.")
    if logged.examples and method != "mememind":
        raise SetupError(f"The method {method} makes its own rollouts. Leave out it or the logs.")
    if asked or held:
        given.check_can_score()
    else:
        log.warning("There is no validation to gate on, so every edit is kept untested.")
