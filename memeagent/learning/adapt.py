"""`adapt`: the meme agent, its teachers and a task, wired into the learning loop."""

import asyncio
import logging
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from guides.format import Guides
from guides.run.harness import Teachers
from guides.run.loop import Learned, held_out
from memeagent.agent.agent import MemeAgent, open_agent
from memeagent.agent.job import Job, remind_of_nothing
from memeagent.agent.policies import with_tool_calls
from memeagent.batch.memes import agent_facts, input_maker, without_copies
from memeagent.datasets.inputs import load
from memeagent.datasets.records import Meme
from memeagent.evaluation.judges import choose_judge, open_judge, open_verifier
from memeagent.evaluation.judges.similarity import SimilarityJudge, warn_about_proxy
from memeagent.evaluation.method_agent import MethodAgent
from memeagent.evaluation.seen import Marks
from memeagent.learning import costs
from memeagent.learning.gaps import save_gaps
from memeagent.learning.migration import PACKAGED, START
from memeagent.learning.plan import Plan
from memeagent.learning.running import Setup, learn_guides
from memeagent.learning.skills import Explaining, Skill
from memeagent.learning.strangers import Strangers
from memeagent.learning.testing import ALL_SEEN, SHARE, Share, TestSet
from memeagent.models.defaults import code_for, default_concurrency, roles_in_use, stand_in_for
from memeagent.models.roles import SAMPLING_TEMPERATURE
from memeagent.settings import Role, Settings
from memeagent.starting_guides import load_guides
from tooling.tables import Chosen
from tooling.tools import DESCRIPTIONS
from tracebuilder.runtime.chat import PICTURE_TOKENS, estimate_tokens
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import RoleFailed, SetupError
from tracebuilder.runtime.meter import Meter

log = logging.getLogger(__name__)

VOCABULARY = """
Meme, template, caption, image, picture, photo, sticker, screenshot, panel, emoji, hashtag,
watermark, internet, reference, background, cartoon, anime, comic, game, film, satire, satirize,
satirise, irony, sarcasm, parody, pun, wordplay, homophone, homophonic, idiom, slang, pinyin,
juxtaposition, metaphor, punchline, English, Chinese, Mandarin, Japanese, Bengali.
Correctly, accurately: identify, recognize, recognise, describe, explain, mention, note, link,
connect, interpret, understand, capture, convey, transcribe.
表情包 梗 梗图 模板 图片 文字 字幕 配文 谐音 谐音梗 同音 双关 一语双关 发音 读音 相似 成语 俗语
歇后语 网络用语 流行语 幽默 调侃 讽刺 自嘲 字面 意思 含义 表达 角色 卡通 形象 中文 汉字 英文
"""


@dataclass(frozen=True)
class Splits:
    """The memes to learn from, to validate on and to test on. No picture is in two of them."""

    train: list[Meme]
    validation: list[Meme]
    test: list[Meme] = field(default_factory=list)
    seen_in_test: int = 0
    """How many memes were left out of the test because they are learned from."""
    share: Share | None = None
    """The share of the data that the test was taken from, if it has no data of its own."""


def read_splits(
    skill: Skill,
    data: Path,
    validation: Path | None,
    columns: Chosen,
    limit: int | None,
    test: Path | Share | None = None,
    start: Guides | None = None,
) -> Splits:
    """Read the data. A test meme gives way to any other, so a test never changes what is learned.

    It also gives way if `start` was learned from it.
    """
    memes = skill.read(data, columns, limit)
    if isinstance(test, Share):
        memes, tested = _parted(memes, test.of([meme.id for meme in memes]))
    else:
        tested = skill.read(test, columns) if test else []
    if validation:
        held = skill.read(validation, columns)
    else:
        memes, held = _parted(memes, held_out([meme.id for meme in memes]))
    if not (kept := without_copies(memes, ((meme.where, load(meme.image)) for meme in held))):
        raise SetupError(
            "Every picture to learn from is in the validation data too. Give separate sets, "
            "or leave out --validation."
        )
    held = _with_own_ids(held, "validation", kept)
    unseen = _unseen(tested, [*kept, *held], Marks.of_guides(start)) if tested else []
    return Splits(
        kept,
        held,
        _with_own_ids(unseen, "test", [*kept, *held]),
        len(tested) - len(unseen),
        test if isinstance(test, Share) else None,
    )


def _parted(memes: list[Meme], ids: set[str]) -> tuple[list[Meme], list[Meme]]:
    """Return the memes without these ids, and those with them."""
    return [m for m in memes if m.id not in ids], [m for m in memes if m.id in ids]


def _with_own_ids(memes: list[Meme], part: str, others: list[Meme]) -> list[Meme]:
    taken = {meme.id for meme in others}
    return [m.model_copy(update={"id": f"{part}:{m.id}"}) if m.id in taken else m for m in memes]


def _unseen(tested: list[Meme], learned_from: list[Meme], earlier: Marks) -> list[Meme]:
    unseen = []
    for meme in without_copies(tested, ((m.where, load(m.image)) for m in learned_from)):
        if earlier.has_picture(partial(load, meme.image)):
            log.warning("Left out: the starting guides were learned from %s.", meme.where)
        else:
            unseen.append(meme)
    if not unseen:
        raise SetupError(ALL_SEEN)
    return unseen


async def adapt(
    settings: Settings, plan: Plan, skill: Skill, splits: Splits, start: Guides | None = None
) -> Learned:
    """Teach the meme agent a skill, from `start` or else from the packaged guides."""
    owners = _owners(settings, skill)
    prices = costs.prices_of(settings, owners, plan.caps)
    memes = [*splits.train, *splits.validation]
    async with open_agent(settings, start, task=skill.name, sampling=True) as agent:
        roles = agent.roles
        judge = await choose_judge(roles, skill.judge)
        if isinstance(judge, SimilarityJudge):
            warn_about_proxy([*memes, *splits.test])
        names = {"builder": "the agent", "judge": judge.name}
        for role in set(roles_in_use(settings)) - {"agent", "judge"}:
            names[role] = code_for(settings, role) or (await roles.choice(role)).name
        _warn(agent, names["curator"])
        facts: dict[str, Any] = {**names, **skill.facts(memes), **agent_facts(agent)}
        facts[SHARE] = str(splits.share or "none")
        marks = await asyncio.to_thread(Marks.of_pictures, (load(meme.image) for meme in memes))
        if not agent.has_own_guides:
            facts[START] = PACKAGED
        temperatures: dict[Role, float] = {
            "agent": agent.temperature,
            "builder": SAMPLING_TEMPERATURE,
            "verifier": 0,
            "curator": SAMPLING_TEMPERATURE,
        }
        temperatures = {role: value for role, value in temperatures.items() if role in owners}

        async def set_up(meter: Meter) -> Setup:
            jobs = await _jobs(agent, [*memes, *splits.test], meter, plan)
            building: Role = "builder" if "builder" in owners else "agent"
            client = await roles.model(building, temperatures[building])
            builder = with_tool_calls(meter.model(building, client), client.profile)
            teachers = Teachers(
                await open_judge(roles, meter, judge),
                await open_verifier(roles, meter),
                builder,
                builder_tools=lambda task: jobs[task.id].tools(locator=builder),
                curator=meter.model("curator", await roles.model("curator", SAMPLING_TEMPERATURE)),
                vocabulary=VOCABULARY,
                guard=Strangers(jobs, skill.rollout) if isinstance(skill, Explaining) else None,
            )
            learner = MethodAgent(jobs, skill.rollout, skill.purpose)
            tested = [skill.example(meme, jobs[meme.id]) for meme in splits.test]
            test = TestSet(tested, learner, teachers.judge, splits.seen_in_test)
            return Setup(
                learner,
                teachers,
                train=[skill.example(meme, jobs[meme.id]) for meme in splits.train],
                validation=[skill.example(meme, jobs[meme.id]) for meme in splits.validation],
                start=agent.guides,
                facts=facts,
                recorded_agent=skill.recorded_agent,
                marks=marks,
                test=test if tested else None,
            )

        try:
            learned = await learn_guides(
                plan,
                set_up,
                roles,
                temperatures=temperatures,
                prices=prices,
                concurrency=default_concurrency(settings),
            )
        except RoleFailed:
            save_gaps(plan.run)
            raise
    learned.summary["gaps_file"] = save_gaps(learned.run)
    return learned


def forecast(
    settings: Settings, plan: Plan, skill: Skill, splits: Splits, start: Guides | None
) -> dict[str, Any]:
    """Return what `adapt --dry-run --json` prints. No model is loaded or called."""
    guides = estimate_tokens([], (start or load_guides()).prompt())
    return costs.forecast(
        plan,
        settings,
        _owners(settings, skill),
        examples=len(splits.train),
        validation=len(splits.validation),
        test=len(splits.test),
        tools=len(DESCRIPTIONS) + len(settings.tools),
        first_prompt=guides + PICTURE_TOKENS + 500,
    )


def _owners(settings: Settings, skill: Skill) -> costs.Owners:
    """Return the roles that call a model, each with the role whose model that is."""
    calling = [role for role in roles_in_use(settings) if not code_for(settings, role)]
    if not isinstance(skill.judge, str | None):
        calling = [role for role in calling if role != "judge"]
    return {role: stand_in_for(settings, role) for role in calling}


async def _jobs(agent: MemeAgent, memes: list[Meme], meter: Meter, plan: Plan) -> dict[str, Job]:
    """Prepare every meme for the agent's model, while the library's encoders load."""
    as_input = input_maker(agent, withhold_answers=plan.options.withhold_answers)
    jobs: dict[str, Job] = {}

    async def prepare() -> None:
        for meme in memes:
            job = await Job.open(agent, as_input(meme), meter)
            jobs[meme.id] = job if plan.options.remind else replace(job, remind=remind_of_nothing)
            plan.progress("Reading the memes", len(jobs), len(memes))

    await gather([prepare(), agent.sources.warm_up()])
    return jobs


def _warn(agent: MemeAgent, curator: str) -> None:
    if not agent.sources.has_words and not agent.sources.has_pictures:
        log.warning(
            "No search tool has a source, so TraceBuilder can verify no outside fact. "
            "Give --library, or turn on web search with --web."
        )
    if curator == agent.model_name:
        log.warning("The curator is the agent's own model. A stronger --curator-model learns more.")
