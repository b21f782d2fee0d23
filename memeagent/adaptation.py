"""`adapt`: learning guides for the meme agent from memes with reference explanations."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from guides.estimate import estimate
from guides.harness import Learner, Progress
from guides.learning import Learned, Plan, check_out, held_out, run_plan
from guides.options import Options
from guides.runs import digest
from guides.text import Guides
from memeagent.answers import parse_answer
from memeagent.datasets import Meme
from memeagent.detection import agent as detection
from memeagent.detection.policies import Policy, labelled
from memeagent.explainer import (
    SAMPLING_TEMPERATURE,
    Explainer,
    Subject,
    default_concurrency,
    open_explainer,
)
from memeagent.inputs import load
from memeagent.methods.job import Job
from memeagent.models.roles import KEYS, is_free, price_of, roles_in_use, stand_in_for
from memeagent.resuming import FORMER_STARTING_GUIDES
from memeagent.scoring import setup, similarity
from memeagent.scoring.judge import FULL_MARKS
from memeagent.scoring.references import full_reference
from memeagent.settings import Settings, prefix_of
from memeagent.starting import load_guides
from tooling.duplicates import fingerprint, same_picture
from tooling.tools import DESCRIPTIONS
from tracebuilder.budget import Caps, Price, Usage
from tracebuilder.chat import PICTURE_TOKENS, estimate_tokens, picture_limit, stated_picture_limit
from tracebuilder.errors import SetupError
from tracebuilder.metering import Meter
from tracebuilder.records import Example, Task, Trace
from tracebuilder.toolbox import Toolbox
from tracebuilder.verifier import ModelVerifier

log = logging.getLogger(__name__)

PURPOSE = (
    "It is shown a meme, may search and crop, and explains who and what is in it, "
    "the background, and the point of the joke."
)
VOCABULARY = """
Meme, template, caption, image, picture, photo, sticker, screenshot, panel, emoji, hashtag,
watermark, internet, reference, background, cartoon, anime, comic, game, film, satire, satirize,
satirise, irony, sarcasm, parody, pun, wordplay, homophone, homophonic, idiom, slang, pinyin,
juxtaposition, metaphor, English, Chinese, Mandarin, Japanese, Bengali.
表情包 梗 梗图 模板 图片 文字 字幕 配文 谐音 谐音梗 同音 双关 一语双关 发音 读音 相似 成语 俗语
歇后语 网络用语 流行语 幽默 调侃 讽刺 自嘲 字面 意思 含义 表达 角色 卡通 形象 中文 汉字 英文
"""


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    validation: Path | None = None
    options: Options = field(default_factory=Options)
    caps: Caps = field(default_factory=Caps)
    fresh: bool = False
    policy: Policy | None = None
    """To learn detection from labels, rather than explanation from references."""
    limit: int | None = None
    keyed: bool = False

    def under(self, settings: Settings) -> "Request":
        """The keys judge needs keys in the data, and accepts nothing short of full marks."""
        if settings.judge_model != KEYS or self.policy:
            return self
        options = self.options.model_copy(update={"pass_mark": float(FULL_MARKS)})
        return replace(self, options=options, keyed=True)

    def read(self, path: Path) -> list[Meme]:
        if self.policy:
            return labelled(setup.read_memes(path, "label"), self.policy)
        return setup.read_memes(path, keyed=self.keyed)

    def reference(self, meme: Meme) -> str:
        return detection.reference(meme, self.policy) if self.policy else full_reference(meme)


def split_data(request: Request) -> tuple[list[Meme], list[Meme]]:
    """The memes to learn from and those to validate on, with no picture in both."""
    memes = request.read(request.data)[: request.limit]
    if request.validation:
        held = request.read(request.validation)
    else:
        ids = held_out([meme.id for meme in memes])
        memes, held = [m for m in memes if m.id not in ids], [m for m in memes if m.id in ids]
    held_prints = [(meme, fingerprint(load(meme.image))) for meme in held]
    kept = []
    for meme in memes:
        own = fingerprint(load(meme.image))
        if twin := next(
            (other for other, theirs in held_prints if same_picture(own, theirs)), None
        ):
            log.warning("Left out: %s shows the same picture as %s.", meme.where, twin.where)
        else:
            kept.append(meme)
    if not kept:
        raise SetupError(
            "Every picture to learn from is in the validation data too. Give separate sets, "
            "or leave out --validation."
        )
    taken = {meme.id for meme in kept}
    return kept, [
        m.model_copy(update={"id": f"validation:{m.id}"}) if m.id in taken else m for m in held
    ]


def prices_for(settings: Settings, caps: Caps) -> dict[str, Price]:
    paid = [role for role in roles_in_use(settings) if not is_free(settings, role)]
    prices: dict[str, Price] = {role: price for role in paid if (price := price_of(settings, role))}
    for role in paid if caps.cost is not None else ():
        if role not in prices:
            flag = f"--{prefix_of(stand_in_for(settings, role)).replace('_', '-')}price"
            raise SetupError(f"--max-cost needs the {role}'s price. Give {flag} PROMPT/COMPLETION.")
    return prices


def estimate_run(settings: Settings, request: Request) -> dict[str, Any]:
    """What `adapt --dry-run --json` prints. No model is loaded or called."""
    memes, held = split_data(request.under(settings))
    first_request = estimate_tokens([], load_guides(settings.guides).prompt()) + PICTURE_TOKENS
    free = {role for role in roles_in_use(settings) if is_free(settings, role)}
    cases = {}
    for name in ("likely", "worst"):
        by_role = estimate(
            request.options,
            examples=len(memes),
            validation=len(held),
            tools=len(DESCRIPTIONS),
            prompt_tokens=first_request + 500,
            prices=prices_for(settings, request.caps),
            worst=name == "worst",
            builder=stand_in_for(settings, "builder"),
        )
        paid = {role: usage for role, usage in by_role.items() if role not in free}
        paid["total"] = sum(paid.values(), Usage())
        cases[name] = {
            role: usage.model_dump(exclude={"cached_tokens"}) for role, usage in paid.items()
        }
    return {"examples": len(memes), "validation": len(held), **cases}


async def adapt(settings: Settings, request: Request, progress: Progress | None = None) -> Learned:
    check_out(request.out)
    if settings.guides and settings.guides.resolve() == request.out.resolve():
        raise SetupError("--guides and --out are one folder. Give a new --out, to keep the start.")
    request, prices = request.under(settings), prices_for(settings, request.caps)
    memes, held = await asyncio.to_thread(split_data, request)
    async with open_explainer(settings, sampling=True) as explainer:
        roles = explainer.roles
        choices = {role: await roles.choice(role) for role in roles_in_use(settings)}
        judge = await setup.grader(explainer, choices["judge"], "judge")
        verifier = await setup.grader(explainer, choices["verifier"], "verifier")
        curator = await roles.teacher(choices["curator"], "curator", SAMPLING_TEMPERATURE)
        builder = None
        if "builder" in choices:
            builder = await roles.teacher(choices["builder"], "builder", SAMPLING_TEMPERATURE)
        if not explainer.sources.has_words and not explainer.sources.has_pictures:
            log.warning(
                "No search tool has a source, so TraceBuilder can verify no outside fact. "
                "Give --library, or turn on web search with --web."
            )
        if choices["curator"].name == choices["agent"].name:
            log.warning(
                "The curator is the agent's own model. A stronger --curator-model learns more."
            )
        policy = request.policy
        proxy = choices["judge"].proxy and not policy
        if proxy:
            setup.warn_about_proxy([*memes, *held])
        subjects = await _subjects(explainer, [*memes, *held], request, progress)

        def learner(meter: Meter) -> Learner:
            model = meter.model("agent", explainer.model)
            building = meter.model("builder", builder) if builder else model

            async def rollout(task: Task, guides: Guides, toolbox: Toolbox) -> Trace:
                if policy:
                    job = Job(explainer, model, subjects[task.id], guides)
                    return await detection.rollout(job, policy, toolbox)
                trace = await explainer.rollout(model, subjects[task.id], guides, toolbox)
                return Trace(steps=trace.steps, answer=parse_answer(trace.answer).explanation)

            return Learner(
                purpose=detection.PURPOSE.format(policy.adjective) if policy else PURPOSE,
                rollout=rollout,
                tools=lambda task: explainer.tools(model, subjects[task.id]),
                judge=detection.judge
                if policy
                else setup.judge_with(choices["judge"], judge, [*memes, *held], meter),
                verifier=ModelVerifier(
                    meter.model("verifier", verifier), stated_picture_limit(verifier)
                )
                if verifier
                else similarity.verify,
                builder_model=building,
                curator_model=meter.model("curator", curator),
                vocabulary=VOCABULARY,
                # A builder without vision cannot locate a region, so the agent does it.
                builder_tools=lambda task: explainer.tools(
                    building if picture_limit(building) else model, subjects[task.id]
                ),
                agent_sees=lambda: picture_limit(model) > 0,
                builder_pictures=stated_picture_limit(builder or explainer.model),
                curator_pictures=stated_picture_limit(curator),
            )

        def examples(some: list[Meme]) -> list[Example]:
            return [
                Example(task=_task(subjects[m.id], settings), reference=request.reference(m))
                for m in some
            ]

        facts: dict[str, object] = {
            "model" if role == "agent" else role: choice.name for role, choice in choices.items()
        }
        if policy:
            facts["judge"] = f"the labels for {policy.name}"
        if request.keyed:
            facts["the keys"] = {m.id: digest([m.name_keys, m.fact_keys]) for m in (*memes, *held)}
        plan = Plan(
            examples(memes),
            examples(held),
            explainer.guides,
            request.out,
            request.options,
            facts=facts | setup.search_facts(explainer),
            agent=detection.description(policy) if policy else None,
            proxy=proxy,
            caps=request.caps,
            prices=prices,
            concurrency=default_concurrency(settings),
            fresh=request.fresh,
            default_facts={"builder": "the agent", "text_only": False},
            former_starts=() if settings.guides else FORMER_STARTING_GUIDES,
        )
        return await run_plan(plan, learner, progress)


def _task(subject: Subject, settings: Settings) -> Task:
    """As the settings decide it. A run's data must not change once a server refuses pictures."""
    if settings.text_only:
        return subject.task
    return subject.task.model_copy(update={"content": [subject.picture, subject.task.content[-1]]})


async def _subjects(
    explainer: Explainer, memes: Sequence[Meme], request: Request, progress: Progress | None
) -> dict[str, Subject]:
    pictures = setup.picture_cache()
    subjects: dict[str, Subject] = {}
    for meme in memes:
        subject = await setup.subject_of(
            explainer, meme, pictures, withhold_answers=request.options.withhold_answers
        )
        subjects[meme.id] = detection.asking(subject, request.policy) if request.policy else subject
        if progress:
            progress("Reading the memes", len(subjects), len(memes))
    return subjects
