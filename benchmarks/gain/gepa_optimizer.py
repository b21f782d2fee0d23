"""The `gepa` package as one more optimizer, on the same agent, tools, judge and journal.

The shared guide and each offered tool's are its components. It keeps its own prompts, search and
defaults.
"""

import asyncio
import re
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

import gepa

from benchmarks.gain.allowance import Allowance
from guides.format import (
    SHARED_SECTIONS,
    TOOL_SECTIONS,
    Guide,
    Guides,
    guide_of,
    parse,
    to_files,
    tool_of,
    with_guide,
)
from guides.run.gate import Decision
from guides.run.harness import Harness
from guides.run.history import Epoch, Validation
from tracebuilder.groups import Attempt, Group
from tracebuilder.runtime.chat import user_message
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.journal import scope
from tracebuilder.traces import Example

Candidate = dict[str, str]
Result = TypeVar("Result")

_MINIBATCH = 3
"""How many examples an edit is tried on, before and after. This is the package's default."""
_OTHER_HEADING = re.compile(r"(?im)^##? +(?!(?:planning|reasoning)\W*$)(.*\w).*")


def as_guide(text: str, file: str) -> Guide:
    """Return one of gepa's texts as a guide that holds each rule once.

    The agent is then shown a rule, and reminded of it, as often as one of ours.

    In a tool's guide, whatever is not under Planning applies to the result.
    """
    is_tool = tool_of(file) is not None
    section = TOOL_SECTIONS[1] if is_tool else SHARED_SECTIONS[0]
    opening = f"## {section}\n"
    filed = opening + _OTHER_HEADING.sub(rf"{opening}\1:", text) if is_tool else text
    try:
        return parse(filed, file, tool=is_tool)
    except SetupError:
        return Guide({section: (text.strip(),)})


@dataclass
class Adapter:
    """The adapter through which gepa runs our agent.

    gepa is synchronous, so it runs in a thread and hands its calls to the run's event loop.
    """

    harness: Harness
    epoch: Epoch
    loop: asyncio.AbstractEventLoop
    start: Candidate
    steps: Counter[str] = field(default_factory=Counter)
    validated: list[tuple[Candidate, Validation]] = field(default_factory=list)
    stopped: BaseException | None = None
    """The first error. It is kept and raised again, because gepa logs some errors and goes on."""
    propose_new_texts = None

    def guides(self, candidate: Candidate) -> Guides:
        guides = self.harness.best
        for file, text in candidate.items():
            if text != self.start[file]:
                guides = with_guide(guides, tool_of(file), as_guide(text, file))
        return guides

    def _wait(self, kind: str, work: Coroutine[Any, Any, Result]) -> Result:
        async def scoped() -> Result:
            with scope(f"gepa {kind} {self.steps[kind]}"):
                return await work

        self.steps[kind] += 1
        try:
            return asyncio.run_coroutine_threadsafe(scoped(), self.loop).result()
        except Exception as error:
            self.stopped = self.stopped or error
            raise

    def __call__(self, prompt: str) -> str:
        message = user_message(f"The agent's job: {self.harness.agent.purpose}\n{prompt}")
        return self._wait("reflection", self.harness.teachers.curator.reply([message])).text

    def evaluate(
        self, batch: list[Example], candidate: Candidate, capture_traces: bool = False
    ) -> gepa.EvaluationBatch:
        attempts = self._wait("batch", self._attempts(batch, candidate))
        scores = [(attempt.total or 0) / self.harness.options.full_marks for attempt in attempts]
        return gepa.EvaluationBatch(attempts, scores, [*zip(batch, attempts, strict=True)])

    async def _attempts(self, batch: list[Example], candidate: Candidate) -> list[Attempt]:
        harness, guides = self.harness, self.guides(candidate)
        if batch == list(harness.validation):
            is_start = candidate == self.start
            validator = harness.validator
            found = await (validator.baseline() if is_start else validator.validate(guides, "gepa"))
            self.validated.append((candidate, found))
            return [found[example.id] for example in batch]

        async def attempt(place: int, example: Example) -> Attempt:
            with scope(f"{place} {example.id}", example=example.id):
                return await harness.attempt(example, guides, 1)

        attempts = await gather(attempt(*placed) for placed in enumerate(batch))
        for example, one in zip(batch, attempts, strict=True):
            self.epoch.groups.append(Group(example=example.id, attempts=(one,)))
        return attempts

    def make_reflective_dataset(
        self, candidate: Candidate, eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, Any]]]:
        """Return what gepa reflects on: the calls, the answer, the verdict and the reference.

        Our curator reads the same.
        """
        records = [
            {
                "Inputs": example.task.words,
                "Tool calls": [
                    step.model_dump(include={"thought", "tool", "arguments", "result"})
                    for step in attempt.trace.steps
                ],
                "Generated Outputs": attempt.trace.answer,
                "Feedback": f"{attempt.verdict.feedback} The reference: {example.reference}",
            }
            for example, attempt in eval_batch.trajectories
            if attempt.trace and attempt.verdict
        ]
        return dict.fromkeys(components_to_update, records)

    def log(self, message: str) -> None:
        pass


async def learn(harness: Harness, allowance: Allowance) -> None:
    """Search while an edit can still be tried and validated, and ship the best candidate."""

    def total(found: tuple[Candidate, Validation]) -> float:
        return sum(attempt.total or 0 for attempt in found[1].values())

    def must_stop(state: object) -> bool:
        is_spent = allowance.rollouts_left < 2 * _MINIBATCH + len(harness.validation)
        return is_spent or adapter.stopped is not None

    tools = {one["name"]: guide_of(harness.best, one["name"]) for one in harness.tool_definitions}
    start = to_files(Guides(harness.best.shared, tools))
    with harness.epoch(1) as epoch:
        adapter = Adapter(harness, epoch, asyncio.get_running_loop(), start)
        try:
            await asyncio.to_thread(
                gepa.optimize,
                start,
                list(harness.examples),
                list(harness.validation),
                adapter=adapter,
                reflection_lm=adapter,
                logger=adapter,
                reflection_minibatch_size=_MINIBATCH,
                stop_callbacks=must_stop,
            )
        except asyncio.CancelledError as error:
            adapter.stopped = error
            raise
        if adapter.stopped:
            raise adapter.stopped
        best, epoch.validation = max(adapter.validated, key=total)
        reason = f"the best of {len(adapter.validated)}"
        epoch.decision = Decision(keep=best != start, reason=reason, pairs=len(epoch.validation))
        harness.best = adapter.guides(best)
