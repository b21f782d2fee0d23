"""TraceBuilder: from a reference answer to a tool trace that really supports it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage
from pydantic import BaseModel

from tracebuilder.groups import Attempt, Build
from tracebuilder.runtime.chat import Model, ask, bounded, user_message
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.limits import Limits
from tracebuilder.runtime.prompts import Prompts, to_json
from tracebuilder.toolbox import Block, Outcome, Pictures, Toolbox, after_task, by_need, fitting
from tracebuilder.traces import Claim, Example, Judge, Step, Trace, Verdict
from tracebuilder.verifier import Verifier, citation_faults, evidence_at_hand
from tracebuilder.words import mentions, telling_words, unseen_names, unseen_words

_PROMPTS = Prompts("tracebuilder")


class Needs(BaseModel):
    entities: list[str] = bounded(items=4, characters=80)
    story: list[str] = bounded(items=3, characters=120)
    regions: list[str] = bounded([], items=3, characters=80)


class DraftClaim(BaseModel):
    text: str = bounded(characters=200)
    kind: Literal["outside", "visible", "interpretation"]
    observation: int | None = None
    quote: str | None = None


class Draft(BaseModel):
    answer: str = bounded(characters=700)
    claims: list[DraftClaim] = bounded(items=5)


class Start(NamedTuple):
    """A failed rollout, for the builder to go on from."""

    failure: Attempt
    reason: str
    """What it did not find."""
    kept: Sequence[Outcome]
    """Its steps up to the last that was of use."""

    @property
    def dropped(self) -> Sequence[Step]:
        return self.failure.trace.steps[len(self.kept) :] if self.failure.trace else ()


@dataclass
class _Work:
    """The state of one trace while it is being built."""

    example: Example
    toolbox: Toolbox
    limits: Limits
    agent_sees: bool
    start: Start | None = None
    needs: Needs | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    objections: list[tuple[str, ...]] = field(default_factory=list)
    trace: Trace | None = None
    verdict: Verdict | None = None
    verified: tuple[Claim, ...] = ()
    failed_role: str = "builder"

    @contextmanager
    def asking(self, role: str) -> Iterator[None]:
        """Note `role` as the one that failed, if a call inside the block fails."""
        try:
            yield
        except CallFailed:
            self.failed_role = role
            raise

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(outcome.step for outcome in self.outcomes)

    @property
    def rounds(self) -> int:
        return self.outcomes[-1].step.round if self.outcomes else 0

    @property
    def pictures(self) -> list[Pictures]:
        return [outcome.pictures for outcome in self.outcomes]

    @property
    def hides_pictures(self) -> bool:
        """Whether the task or a result has a picture that the agent cannot see."""
        return not self.agent_sees and (self.example.task.has_pictures or any(self.pictures))

    @property
    def shown(self) -> list[Block]:
        """What the builder is shown: no more than the agent could take in."""
        task = self.example.task
        if self.hides_pictures:
            texts = [task.description, *(block.get("text") for block in task.content)]
            return [{"type": "text", "text": text} for text in texts if text]
        pictures = by_need(self.steps, self.pictures, range(1, len(self.outcomes) + 1))
        return after_task(task, fitting(pictures, task, self.limits))

    def prompt(self, template: str, **values: Any) -> str:
        return _PROMPTS.render(
            template,
            work=self,
            task=self.example.task,
            objections=list(dict.fromkeys(text for draft in self.objections for text in draft)),
            **evidence_at_hand(self.steps, self.pictures),
            **values,
        )

    def guesses(self, arguments: dict[str, Any]) -> tuple[str, ...]:
        """Return the words in a call's arguments that the agent could not have known."""
        task, results = self.example.task, [step.result for step in self.steps]
        query = "\n".join(value for value in arguments.values() if isinstance(value, str))
        if not self.hides_pictures:
            return tuple(unseen_names(query, self.example.reference, [task.text, *results]))
        # Objections were written with the pictures in view, and may describe them.
        hidden = [self.example.reference, *chain.from_iterable(self.objections)]
        seen = [task.text, to_json(self.toolbox.definitions), *results]
        return tuple(unseen_words(query, "\n".join(hidden), seen))

    @property
    def unmet(self) -> tuple[str, ...]:
        """The needs that were not found.

        A need is unmet if one of its names, or most of its words, is in neither the task nor any
        result.
        """
        seen = [self.example.task.text, *(step.result for step in self.steps if not step.failed)]

        def is_met(need: str) -> bool:
            unseen = unseen_words(need, need, seen)
            return 2 * len(unseen) <= len(telling_words(need)) and not unseen_names(
                need, need, seen
            )

        needs = [*self.needs.entities, *self.needs.story] if self.needs else []
        return tuple(need for need in dict.fromkeys(needs) if not is_met(need))

    def result(self, *, accepted: bool = False, failure: str | None = None) -> Build:
        return Build(
            trace=self.trace,
            verdict=self.verdict,
            failure=failure,
            failed_role=self.failed_role if failure else None,
            accepted=accepted,
            objections=tuple(self.objections),
            verified=() if accepted else self.verified,
            unmet=None if accepted or failure else self.unmet,
        )


@dataclass(frozen=True)
class TraceBuilder:
    """Builds a tool trace that supports an example's reference answer, and has it checked."""

    model: Model
    judge: Judge
    verifier: Verifier
    agent: Limits
    """The limits of the agent, which must be able to follow the trace."""
    pass_mark: float
    max_rounds: int = 5
    max_repairs: int = 2
    check_quotes: bool = True
    check_guesses: bool = True

    async def build(self, example: Example, toolbox: Toolbox, start: Start | None = None) -> Build:
        """Gather evidence, write, check and repair, all within `max_rounds` tool rounds."""
        work = _Work(example, toolbox, self.model.profile, agent_sees=self.agent.max_pictures > 0)
        if start:
            # A rollout may have used every round, and the builder needs two of its own.
            kept = [one for one in start.kept if one.step.round <= max(0, self.max_rounds - 2)]
            work.start, work.outcomes = start._replace(kept=kept), list(kept)
        try:
            work.needs = await ask(self.model, Needs, work.prompt("needs"), shown=work.shown)
            for repairs in range(self.max_repairs + 1):
                # The first draft leaves one round unused, so that a repair can still search.
                known = len(work.outcomes)
                last_round = self.max_rounds if repairs else max(1, self.max_rounds - 1)
                await self._gather(work, last_round)
                if repairs > 1 and work.verdict and len(work.outcomes) == known:
                    break  # No new evidence came, and the old has been rewritten once already.
                if all(step.failed for step in work.steps):
                    work.objections.append(("No tool call succeeded, so there is no trace.",))
                    continue
                if not (objections := await self._write_and_check(work)):
                    return work.result(accepted=True)
                work.objections.append(tuple(objections))
        except CallFailed as error:
            return work.result(failure=error.note)
        return work.result()

    async def _gather(self, work: _Work, last_round: int) -> None:
        while work.rounds < last_round:
            plan = await self._plan(work, guesses=[])
            guesses = [name for call in plan.tool_calls for name in work.guesses(call["args"])]
            if guesses and self.check_guesses:
                plan = await self._plan(work, guesses=list(dict.fromkeys(guesses)))
            # A search that was made for the agent is narrower than the same call of its own.
            done = [(step.tool, step.arguments) for step in work.steps if step.round]
            plan.tool_calls = [c for c in plan.tool_calls if (c["name"], c["args"]) not in done]
            if self.check_guesses and work.hides_pictures:
                plan.tool_calls = [c for c in plan.tool_calls if not work.guesses(c["args"])]
            if not plan.tool_calls and not plan.invalid_tool_calls:
                return
            outcomes = await work.toolbox.answer(plan, work.rounds + 1)
            if self.check_guesses:
                marks = [{"guessed": work.guesses(o.step.arguments)} for o in outcomes]
                outcomes = [
                    outcome._replace(step=outcome.step.model_copy(update=mark))
                    for outcome, mark in zip(outcomes, marks, strict=True)
                ]
            work.outcomes += outcomes

    async def _plan(self, work: _Work, guesses: list[str]) -> AIMessage:
        prompt = work.prompt("plan", guesses=guesses, rounds_left=self.max_rounds - work.rounds)
        options: dict[str, Any] = {} if work.steps else {"tool_choice": "required"}
        messages = [user_message(prompt, work.shown)]
        return await self.model.reply(messages, tools=work.toolbox.definitions, **options)

    async def _write_and_check(self, work: _Work) -> list[str]:
        """Write a draft, and return the objections to it."""
        draft = await ask(self.model, Draft, work.prompt("write"), shown=work.shown)
        claims = tuple(Claim(**claim.model_dump(exclude_none=True)) for claim in draft.claims)
        trace = Trace(steps=work.steps, answer=draft.answer, claims=claims)
        work.trace, work.verdict = trace, None
        if self.check_quotes and (faults := citation_faults(trace)):
            return faults

        async def judged() -> list[str]:
            with work.asking("judge"):
                verdict = work.verdict = await self.judge(work.example, trace.answer)
            if verdict.total >= self.pass_mark:
                return []
            score = f"The judge gave {verdict.total:g}, and {self.pass_mark:g} passes."
            return [f"{score} {verdict.feedback}"]

        async def verified() -> list[str]:
            with work.asking("verifier"):
                objections = await self.verifier(work.example.task, trace, work.pictures)
            facts = (claim for claim in claims if claim.kind == "outside")
            sound = tuple(
                c for c in facts if not any(mentions(c.text, o.about) for o in objections)
            )
            work.verified = max(work.verified, sound, key=len)
            return [*map(str, objections)]

        unsupported, weak = await gather([verified(), judged()])
        return unsupported + weak
