"""`adapt`: the meme agent, its teachers and a task, wired into the learning loop."""

import asyncio
import logging
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from guides.format import Guides
from guides.optimizers import OPTIMIZERS
from guides.run.estimate import Workload, estimate
from guides.run.harness import Learner
from guides.run.history import Options
from guides.run.loop import Learned, Plan, check_out, held_out
from memeagent.batch.results import csv_table
from memeagent.datasets.inputs import load
from memeagent.datasets.records import Meme
from memeagent.evaluation import demonstrations
from memeagent.evaluation.judges import Grader
from memeagent.evaluation.memes import preparer, search_config, without_copies
from memeagent.explanation.agent import Job
from memeagent.explanation.explainer import SAMPLING_TEMPERATURE, Explainer, Subject, open_explainer
from memeagent.learning.report import run_and_report
from memeagent.learning.tasks import Detect, Explain
from memeagent.models.roles import (
    Choice,
    default_concurrency,
    is_free,
    price_of,
    roles_in_use,
    stand_in_for,
)
from memeagent.settings import Settings, flag_of
from memeagent.starting_guides import FORMER_STARTING_GUIDES, load_guides
from tooling.tables import Chosen
from tooling.tools import DESCRIPTIONS
from tracebuilder.runtime.budget import Caps, Price, Usage
from tracebuilder.runtime.chat import (
    PICTURE_TOKENS,
    estimate_tokens,
    picture_limit,
    stated_picture_limit,
)
from tracebuilder.runtime.concurrency import Progress, gather
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import write_atomically
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example, Task

log = logging.getLogger(__name__)

VOCABULARY = """
Meme, template, caption, image, picture, photo, sticker, screenshot, panel, emoji, hashtag,
watermark, internet, reference, background, cartoon, anime, comic, game, film, satire, satirize,
satirise, irony, sarcasm, parody, pun, wordplay, homophone, homophonic, idiom, slang, pinyin,
juxtaposition, metaphor, punchline, English, Chinese, Mandarin, Japanese, Bengali.
表情包 梗 梗图 模板 图片 文字 字幕 配文 谐音 谐音梗 同音 双关 一语双关 发音 读音 相似 成语 俗语
歇后语 网络用语 流行语 幽默 调侃 讽刺 自嘲 字面 意思 含义 表达 角色 卡通 形象 中文 汉字 英文
"""


@dataclass(frozen=True)
class Request:
    task: Explain | Detect
    data: Path
    validation: Path | None
    limit: int | None
    out: Path
    options: Options
    caps: Caps
    fresh: bool
    columns: Chosen


async def adapt(settings: Settings, request: Request, progress: Progress) -> Learned:
    check_out(request.out, settings.guides)
    task, prices = request.task, _prices(settings, request.caps)
    memes, held = await asyncio.to_thread(_split, request)
    async with open_explainer(settings, task=task.name, sampling=True) as explainer:
        roles = explainer.roles
        choices = {role: await roles.choice(role) for role in roles_in_use(settings)}
        judging = await task.judging(roles, [*memes, *held])
        verifier = await Grader.open(roles, choices["verifier"], "verifier")
        curator = await roles.model(choices["curator"], "curator", SAMPLING_TEMPERATURE)
        builder = None
        if "builder" in choices:
            builder = await roles.model(choices["builder"], "builder", SAMPLING_TEMPERATURE)
        _warn(explainer, choices["curator"])

        prepare = preparer(explainer, withhold_answers=request.options.withhold_answers)
        subjects: dict[str, Subject] = {}
        examples: list[Example] = []

        async def read() -> None:
            for meme in (*memes, *held):
                subjects[meme.id], reference = task.pose(meme, await prepare(meme))
                stored = _stored(subjects[meme.id], settings)
                examples.append(Example(task=stored, reference=reference))
                progress("Reading the memes", len(examples), len(memes) + len(held))

        await gather([read(), explainer.sources.warm_up()])

        def learner(meter: Meter) -> Learner:
            model = meter.model("agent", explainer.model)
            building = meter.model("builder", builder) if builder else model

            def job(id: str, guides: Guides = explainer.guides, by: BaseChatModel = model) -> Job:
                return Job(explainer, by, subjects[id], guides)

            return Learner(
                purpose=task.purpose,
                rollout=lambda given, guides, toolbox: task.rollout(job(given.id, guides), toolbox),
                tools=lambda given: job(given.id).tools(),
                judge=judging.judge(meter),
                verifier=verifier.verifier(meter),
                builder_model=building,
                curator_model=meter.model("curator", curator),
                agent_model=explainer.choice.name,
                vocabulary=VOCABULARY,
                # A builder without vision cannot locate a region, so the agent does it.
                builder_tools=lambda given: job(
                    given.id, by=building if picture_limit(building) else model
                ).tools(),
                agent_sees=lambda: picture_limit(model) > 0,
                agent_reminded=lambda: "agent" in meter.prompted,
                greedy=settings.temperature == 0,
                builder_pictures=stated_picture_limit(builder or explainer.model),
                curator_pictures=stated_picture_limit(curator),
            )

        names = {"model" if role == "agent" else role: c.name for role, c in choices.items()}
        plan = Plan(
            examples[: len(memes)],
            examples[len(memes) :],
            explainer.guides,
            request.out,
            request.options,
            OPTIMIZERS[request.options.method],
            config={**names, **judging.config, **search_config(explainer)},
            agent=task.agent,
            proxy=judging.proxy,
            caps=request.caps,
            prices=prices,
            concurrency=default_concurrency(settings),
            fresh=request.fresh,
            defaults={
                "builder": "the agent",
                "text_only": False,
                "prompted_tools": False,
                "extra_body": None,
                "the tools": {},
            },
            former_starts=() if settings.guides else FORMER_STARTING_GUIDES,
        )
        learned = await run_and_report(plan, learner, progress)
    learned.summary["gaps_file"] = _save_gaps(learned)
    return learned


def forecast(settings: Settings, request: Request) -> dict[str, Any]:
    """What `adapt --dry-run --json` prints. No model is loaded or called."""
    options, (memes, held) = request.options, _split(request)
    prompt = estimate_tokens([], load_guides(settings.guides).prompt()) + PICTURE_TOKENS + 500
    payers: dict[str, str] = {"builder": stand_in_for(settings, "builder")}
    free = {role for role in roles_in_use(settings) if is_free(settings, role)}
    cases, tools = {}, len(DESCRIPTIONS) + len(settings.tools)
    for name in ("likely", "worst"):
        work = Workload(options, len(memes), len(held), tools, prompt, name == "worst")
        calls = OPTIMIZERS[options.method].calls(work)
        calls = [(payers.get(role, role), n, size) for role, n, size in calls if role not in free]
        paid = estimate(calls, _prices(settings, request.caps))
        paid["total"] = sum(paid.values(), Usage())
        cases[name] = {
            role: use.model_dump(exclude={"cached_tokens"}) for role, use in paid.items()
        }
    return {"examples": len(memes), "validation": len(held), **cases}


def demonstrate(request: Request, *, dry_run: bool) -> dict[str, Any]:
    """The ICL baseline, which makes no call and writes no guides."""
    memes, _ = _split(request)
    ids = [] if dry_run else demonstrations.save(memes, request.out)
    return {"demonstrations": str(request.out), "memes": ids, "usage": {"calls": 0}}


def _save_gaps(learned: Learned) -> str | None:
    """A table to fill in and give to `library add`. One that differs may hold the user's work."""
    memes: dict[str, list[str]] = defaultdict(list)
    for gap in learned.summary["gaps"]:
        for need in gap["needs"]:
            memes[need].append(gap["id"])
    if not memes:
        return None
    commonest = sorted(memes, key=lambda need: -len(memes[need]))
    rows = [(need, memes[need], "", "", "") for need in commonest]
    table = csv_table([("need", "memes", "title", "text", "image"), *rows])
    paths = (learned.run / f"gaps{f'-{number}' * (number > 1)}.csv" for number in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == table)
    write_atomically(path, table)
    return str(path)


def _split(request: Request) -> tuple[list[Meme], list[Meme]]:
    """The memes to learn from and those to validate on, with no picture in both."""
    memes = request.task.read(request.data, request.columns, request.limit)
    if request.validation:
        held = request.task.read(request.validation, request.columns)
    else:
        ids = held_out([meme.id for meme in memes])
        memes, held = [m for m in memes if m.id not in ids], [m for m in memes if m.id in ids]
    if not (kept := without_copies(memes, ((meme.where, load(meme.image)) for meme in held))):
        raise SetupError(
            "Every picture to learn from is in the validation data too. Give separate sets, "
            "or leave out --validation."
        )
    taken = {meme.id for meme in kept}
    return kept, [
        m.model_copy(update={"id": f"validation:{m.id}"}) if m.id in taken else m for m in held
    ]


def _prices(settings: Settings, caps: Caps) -> dict[str, Price]:
    paid = [role for role in roles_in_use(settings) if not is_free(settings, role)]
    prices: dict[str, Price] = {role: price for role in paid if (price := price_of(settings, role))}
    for role in paid if caps.cost is not None else ():
        if role not in prices:
            flag = flag_of(stand_in_for(settings, role), "price")
            raise SetupError(f"--max-cost needs the {role}'s price. Give {flag} PROMPT/COMPLETION.")
    return prices


def _warn(explainer: Explainer, curator: Choice) -> None:
    if not explainer.sources.has_words and not explainer.sources.has_pictures:
        log.warning(
            "No search tool has a source, so TraceBuilder can verify no outside fact. "
            "Give --library, or turn on web search with --web."
        )
    if curator.name == explainer.choice.name:
        log.warning("The curator is the agent's own model. A stronger --curator-model learns more.")


def _stored(subject: Subject, settings: Settings) -> Task:
    """As the settings decide it. A run's data must not change once a server refuses pictures."""
    if settings.text_only:
        return subject.task
    content = [subject.picture, *subject.asked.post, subject.task.content[-1]]
    return subject.task.model_copy(update={"content": content})
