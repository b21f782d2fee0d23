"""The meme agent assembled: a model, its guides and its sources of evidence."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from langsmith.utils import tracing_is_enabled

from guides.format import Guides, named_for, warn_of_strays
from memeagent.agent.answers import language_name
from memeagent.models.client import Client
from memeagent.models.roles import SAMPLING_TEMPERATURE, Roles
from memeagent.search import open_sources, ranker_at
from memeagent.settings import Settings
from memeagent.starting_guides import load_guides
from tooling.search import Sources
from tooling.tools import DESCRIPTIONS
from tracebuilder.runtime.budget import Budget, Price
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.meter import Meter

log = logging.getLogger(__name__)

EXPLAIN = "explain"
"""The name of the task of explaining. Any other task is named after its moderation policy."""
LABELS_FOR = "the labels for "
"""The start of the judge's name in guides that were learned for detection."""

GuidesLike = Guides | str | os.PathLike[str]


@dataclass(frozen=True)
class MemeAgent:
    settings: Settings
    roles: Roles
    model_name: str
    temperature: float
    sources: Sources
    guides: Guides
    has_own_guides: bool
    """Whether the user chose its guides. Otherwise they are the packaged ones."""

    async def client(self) -> Client:
        """Return its model's client, with the profile as it is known now."""
        return await self.roles.model("agent", self.temperature)

    def meter(self) -> Meter:
        """Return a new meter for one meme, which knows the model's price if the settings do."""
        if not (price := self.settings.price):
            return Meter()
        return Meter(Budget(prices={"agent": Price(prompt=price[0], completion=price[1])}))

    @property
    def is_tiny(self) -> bool:
        return "smolvlm" in self.model_name.casefold()

    @property
    def advice(self) -> str | None:
        """One line on what would most improve the answers, if anything obvious would."""
        wants = []
        if self.is_tiny:
            wants.append("use a larger model (--base-url of a Qwen3-VL server)")
        if not (self.sources.has_words or self.sources.has_pictures):
            wants.append(
                "give it something to search (--web wikipedia, or `memeagent library add`)"
            )
        return f"For a better answer, {' and '.join(wants)}." if wants else None


def given_guides(settings: Settings, guides: GuidesLike | None = None) -> Guides | None:
    """Return the guides that the caller or the settings name, or None if neither names any."""
    guides = guides or settings.guides
    return guides if guides is None or isinstance(guides, Guides) else load_guides(guides)


@asynccontextmanager
async def open_agent(
    settings: Settings,
    guides: GuidesLike | None = None,
    *,
    task: str = EXPLAIN,
    sampling: bool = False,
) -> AsyncIterator[MemeAgent]:
    """Open the agent's sources and its model. A slip in a path is found before any download.

    By default the embedded model and verdicts are greedy. `sampling` is for rollouts that have to
    differ.
    """
    own = given_guides(settings, guides)
    names = [*DESCRIPTIONS, *(tool.name for tool in settings.tools)]
    used = named_for(own or load_guides(), names)
    warn_of_strays(used, names)
    warn_if_for_another_task(used, task)
    if taken := [tool.name for tool in settings.tools if tool.name in DESCRIPTIONS]:
        raise SetupError(f"The agent has a tool called {taken[0]!r}. Give yours another name.")
    if tracing_is_enabled() and not settings.offline:
        log.warning("LangSmith tracing is on, and uploads each picture. --offline turns it off.")
    if settings.ranker:
        ranker_at(settings.ranker)
    async with aclosing(open_sources(settings)) as sources, Roles(settings) as roles:
        choice = await roles.choice("agent")
        temperature = settings.temperature
        if temperature is None:
            greedy = (choice.embedded or task != EXPLAIN) and not sampling
            temperature = 0 if greedy else SAMPLING_TEMPERATURE
        agent = MemeAgent(settings, roles, choice.name, temperature, sources, used, bool(own))
        await agent.client()
        if agent.is_tiny and language_name(settings.lang) != "English":
            log.warning("SmolVLM writes only English well. For other languages, use Qwen3-VL.")
        yield agent


def policy_of(guides: Guides) -> str | None:
    """Return the name of the moderation policy that the guides were learned for, if any."""
    judge = str(guides.about.get("judge", ""))
    return judge.removeprefix(LABELS_FOR) if judge.startswith(LABELS_FOR) else None


def warn_if_for_another_task(guides: Guides, task: str) -> None:
    # Guides that a person wrote name no judge, and are taken to fit.
    if not guides.about.get("judge"):
        return
    theirs = policy_of(guides) or ("another agent" if "agent" in guides.about else EXPLAIN)
    if theirs != task:
        log.warning("The guides were learned for %s, not for %s, and may mislead.", theirs, task)
