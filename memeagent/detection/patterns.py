"""PatMD-style detection: warn the model of the mistakes that memes of this structure invite."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, PlainSerializer

from guides.run.folder import digest
from memeagent.agent.job import Job
from memeagent.detection.policies import Policy
from memeagent.detection.ruling import Ruling, rule
from tooling import embedders
from tooling.embedders.base import Vectors
from tracebuilder.runtime.chat import bounded
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import json_text, write_atomically
from tracebuilder.runtime.records import Record, read_record
from tracebuilder.words import rouge_l, stems

FORMAT = 1
FILE = "patterns.json"
SHOWN = 3
_MISTAKE_BONUS = 0.1


class Tree(BaseModel):
    category: str = bounded(characters=60)
    device: str = bounded(characters=100)
    cues: str = bounded(characters=120)


class Lesson(BaseModel):
    cue: str = bounded(characters=160)
    check: str = bounded(characters=160)


class Pattern(Record):
    """A mistake that one labelled meme invites, with the check that avoids it."""

    meme: str
    picture: str
    """The picture's digest, which keeps a meme from retrieving its own pattern."""
    tree: tuple[str, str, str]
    risk: Literal["missed", "imagined"]
    cue: str
    check: str
    made: bool
    """Whether the model really made this mistake."""


class _Stored(BaseModel):
    format: int = FORMAT
    policy: Annotated[Policy, PlainSerializer(Policy._asdict)]
    model: str = ""
    patterns: list[Pattern]


class PatternBase:
    """The patterns for one moderation policy, searchable by a meme's harm tree."""

    def __init__(self, policy: Policy, patterns: Sequence[Pattern]) -> None:
        self.policy, self.patterns = policy, list(patterns)

    @classmethod
    def load(cls, folder: Path, policy: Policy) -> "PatternBase":
        stored = read_record(folder / FILE, _Stored, FORMAT, "patterns build")
        if stored.policy.name != policy.name:
            raise SetupError(
                f"{folder / FILE} is for {stored.policy.name}. Build one for {policy.name}."
            )
        return cls(policy, stored.patterns)

    def save(self, folder: Path, model: str) -> None:
        stored = _Stored(policy=self.policy, model=model, patterns=self.patterns)
        write_atomically(folder / FILE, json_text(stored.model_dump()))

    def nearest(self, tree: Sequence[str], picture: str) -> list[Pattern]:
        """Return the patterns whose trees are most like this one, leaving out the picture's own.

        They are ranked by mean similarity over the tree's levels, with a bonus for mistakes that
        the model really made.
        """
        scores = self._likeness(tree) + [_MISTAKE_BONUS if p.made else 0 for p in self.patterns]
        ranked = (self.patterns[place] for place in np.argsort(-scores, kind="stable"))
        return [pattern for pattern in ranked if pattern.picture != picture][:SHOWN]

    def _likeness(self, tree: Sequence[str]) -> Vectors:
        try:
            cosines = (self._vectors * embedders.sentence_encoder().embed(tree)).sum(axis=2)
        except SetupError:  # Without the `local` extra, shared words have to do.
            cosines = np.array(
                [
                    [rouge_l(stems(a), stems(b)) for a, b in zip(tree, p.tree, strict=True)]
                    for p in self.patterns
                ]
            )
        return np.asarray(cosines.mean(axis=1), dtype=np.float32)

    @cached_property
    def _vectors(self) -> Vectors:
        levels = [level for pattern in self.patterns for level in pattern.tree]
        return embedders.sentence_encoder().embed(levels).reshape(len(self.patterns), 3, -1)


async def draw_pattern(job: Job, policy: Policy, label: int, note: str = "") -> Pattern:
    """Return the pattern that a labelled meme teaches.

    Its tree is drawn without the label, as a new meme's will be.
    """
    tried = await rule(job, policy, {})
    made = tried.label == 1 - label
    tree = await job.ask(Tree, "harm_tree", policy=policy)
    mistake = tried.reason if made else None
    lesson = await job.ask(
        Lesson, "risk_pattern", policy=policy, tree=tree, label=label, mistake=mistake, note=note
    )
    return Pattern(
        meme=job.task.id,
        picture=digest(job.picture),
        tree=(tree.category, tree.device, tree.cues),
        risk="missed" if label else "imagined",
        made=made,
        **lesson.model_dump(),
    )


async def detect(job: Job, policy: Policy, base: PatternBase) -> Ruling:
    tree = await job.ask(Tree, "harm_tree", policy=policy)
    levels = (tree.category, tree.device, tree.cues)
    warnings = [
        f"Risk of a wrong {'no' if pattern.risk == 'missed' else 'yes'}: {pattern.cue} "
        f"Check: {pattern.check}"
        for pattern in await asyncio.to_thread(base.nearest, levels, digest(job.picture))
    ]
    heading = "Mistakes that memes of this structure invite. They may not apply here"
    return await rule(job, policy, {heading: warnings})
