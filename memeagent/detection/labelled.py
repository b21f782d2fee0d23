"""Labelled memes: reading them, and drawing a pattern base from them."""

import logging
from pathlib import Path
from typing import Any

from guides.format import to_files
from guides.run.folder import digest
from memeagent.agent.agent import open_agent
from memeagent.agent.job import Job
from memeagent.batch.memes import read_memes, work_through
from memeagent.datasets import Meme
from memeagent.detection import patterns
from memeagent.detection.policies import Policy, label_of, labelled
from memeagent.settings import Settings
from tooling.hub_datasets import Hub
from tooling.tables import Chosen
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import CallFailed, SetupError

log = logging.getLogger(__name__)


def read_labelled(
    path: Path, columns: Chosen, policy: Policy, limit: int | None = None, hub: Hub | None = None
) -> list[Meme]:
    """Return the rows whose label answers the policy's question."""
    memes = read_memes(path, columns, limit, need="label", question=policy.labels, hub=hub)
    return labelled(memes, policy)


async def build_patterns(
    settings: Settings,
    data: Path,
    out: Path,
    policy: Policy,
    limit: int | None = None,
    progress: Progress = quietly,
) -> dict[str, Any]:
    """Draw a pattern from each meme, save them in `out`, and return what `--json` prints."""
    if out.is_file() or (out / patterns.FILE).exists():
        raise SetupError(f"{out} is a file or already holds patterns. Give a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    memes = read_labelled(data, settings.column, policy, limit, Hub(settings.offline, progress))

    async def draw(meme: Meme, job: Job) -> patterns.Pattern:
        return await patterns.draw_pattern(job, policy, label_of(meme, policy) or 0, meme.note)

    async with open_agent(settings, task=policy.name) as agent:
        inputs = digest([to_files(agent.guides), [meme.model_dump_json() for meme in memes]])
        facts = {"policy": policy, "method": "patterns build", "inputs": inputs}
        results, spent = await work_through(agent, memes, draw, facts, progress)
    for meme, result in zip(memes, results, strict=True):
        if isinstance(result, CallFailed):
            log.warning("No pattern from %s: %s", meme.where, result)
    if not (drawn := [result for result in results if isinstance(result, patterns.Pattern)]):
        raise CallFailed("No pattern could be drawn. The warnings above say why.")
    patterns.PatternBase(policy, drawn).save(out, spent["model"])
    return {
        "patterns": len(drawn),
        "mistakes": sum(1 for pattern in drawn if pattern.made),
        "skipped": len(memes) - len(drawn),
        **spent,
    }
