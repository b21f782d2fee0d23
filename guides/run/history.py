"""A run's options and what happened in it, as `history.json` keeps them."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field

from guides.run.gate import Decision, paired
from tracebuilder.groups import Attempt, Group, all_failed
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.records import Record

FORMAT = 2

Fate = Literal["pending", "kept", "gate", "leak", "budget", "duplicate", "no change", "failed"]
"""`pending` awaits the gate, and `gate` lost there. The rest after `kept` never got that far."""

Validation = dict[str, Attempt]


class Options(Record):
    """Everything here can change the result, so a run refuses to resume under other values."""

    method: str = "mememind"
    epochs: int = Field(3, ge=1)
    group_size: int = Field(8, ge=1)
    pass_mark: float = 10
    full_marks: float = Field(15, gt=0)
    max_rounds: int = Field(5, ge=1)
    batch_size: int | None = Field(None, ge=1)
    """Groups in one learning step: by default 10, and 50 for Training-Free GRPO."""
    tracebuilder: bool = True
    tool_guides: bool = True

    # Our additions to the published method.
    early_stop: bool = True
    check_quotes: bool = True
    check_guesses: bool = True
    withhold_answers: bool = True
    noise_margin: bool = True
    sequential_gate: bool = True
    partial_traces: bool = True
    screen_baselines: bool = True
    shared_budget: int | None = Field(4000, ge=1)
    """Size limits, in UTF-8 bytes of rules."""
    tool_budget: int | None = Field(2000, ge=1)
    baseline_budget: int | None = Field(12000, ge=1)


LATER_OPTIONS: dict[str, Any] = {"sequential_gate": False, "partial_traces": False}
"""A run that began before these existed goes on without them, so that it repeats no call."""
PAPER: dict[str, Any] = {
    **LATER_OPTIONS,
    "early_stop": False,
    "check_quotes": False,
    "check_guesses": False,
    "withhold_answers": False,
    "noise_margin": False,
    "screen_baselines": False,
    "shared_budget": None,
    "tool_budget": None,
    "baseline_budget": None,
}


def points(attempt: Attempt) -> float | None:
    """Guides can make an agent ramble or garble its answer, and must not gain by that."""
    garbled = not attempt.trace and (attempt.failure or "").startswith(ReplyError.kind)
    return 0 if garbled else attempt.total


def totals(*passes: Validation) -> dict[str, float | None]:
    """Each example's mean over the passes that scored it."""
    return {name: mean_of(points(one[name]) for one in passes if name in one) for name in passes[0]}


def mean(*passes: Validation) -> float | None:
    return mean_of(totals(*passes).values())


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


class Edit(BaseModel):
    """One proposed change to one guide: the rules in `old` give way to `new`."""

    guide: str
    """The guide's file, such as `tools/crop.md`."""
    batch: int
    section: str = ""
    old: tuple[str, ...] = ()
    new: str = ""
    reason: str = ""
    examples: tuple[str, ...] = ()
    """Whose groups, in this epoch, led to it. Empty where its author cited none."""
    fate: Fate = "pending"
    detail: str = ""


class Epoch(BaseModel):
    number: int
    groups: list[Group] = Field(default_factory=list)
    edits: list[Edit] = Field(default_factory=list)
    validation: Validation = Field(default_factory=dict)
    repeats: list[Validation] = Field(default_factory=list)
    """Further passes under the candidate, made whenever a decision about it was close."""
    decision: Decision | None = None
    other_decisions: list[Decision] = Field(default_factory=list)
    """On other sets of this epoch's edits, after all of them together did harm."""
    guides: dict[str, str] = Field(default_factory=dict)
    """The files of the best guides at the epoch's end."""

    def settle(self, fate: Fate) -> None:
        for edit in self.edits:
            if edit.fate == "pending":
                edit.fate = fate


class Origin(BaseModel):
    epoch: int
    batch: int
    examples: tuple[str, ...]
    reason: str


class History(BaseModel):
    format: int = FORMAT
    options: Options
    judge: str = ""
    proxy: bool = False
    """Whether the scores come from a stand-in for a judge, and must be labelled so."""
    start: dict[str, str]
    """The files of the starting guides."""
    baseline: Validation = Field(default_factory=dict)
    repeats: list[Validation] = Field(default_factory=list)
    """Further passes under the starting guides."""
    epochs: list[Epoch] = Field(default_factory=list)
    usage: dict[str, Usage] = Field(default_factory=dict)
    stopped: str | None = None
    """Why the run ended early, if it did."""

    @property
    def groups(self) -> list[Group]:
        return [group for epoch in self.epochs for group in epoch.groups]

    @property
    def edits(self) -> list[Edit]:
        return [edit for epoch in self.epochs for edit in epoch.edits]

    @property
    def unpriced(self) -> list[str]:
        """The roles whose calls are in no cost."""
        return [role for role, usage in self.usage.items() if usage.tokens and not usage.cost]

    def all_failure(self, groups: list[Group]) -> list[Group]:
        return [group for group in groups if all_failed(group.attempts, self.options.pass_mark)]

    @property
    def best(self) -> tuple[Validation, list[Validation]]:
        """The first and the further passes under the guides that the run ships."""
        kept = [epoch for epoch in self.epochs if epoch.decision and epoch.decision.keep]
        return (kept[-1].validation, kept[-1].repeats) if kept else (self.baseline, self.repeats)

    def against_start(self, first: Validation, repeats: list[Validation]) -> dict[str, Any]:
        """Both means are over the examples that were scored both times."""
        pairs = paired(totals(self.baseline, *self.repeats), totals(first, *repeats))
        return {
            "before": _rounded(mean_of(old for old, _ in pairs)),
            "after": _rounded(mean_of(new for _, new in pairs)),
            "examples": len(pairs),
            "unscored": len(self.baseline) - len(pairs),
        }

    def gaps(self) -> dict[str, tuple[str, ...]]:
        """For each example that was never answered or recovered, what no tool could supply."""
        pass_mark, found, solved = self.options.pass_mark, {}, set()
        for group in self.groups:
            if recovered([group]) or any(a.passed(pass_mark) for a in group.attempts):
                solved.add(group.example)
            elif group.build and group.build.unmet is not None:
                found[group.example] = group.build.unmet
        return {example: needs for example, needs in found.items() if example not in solved}

    def summary(self) -> dict[str, Any]:
        usage = sum(self.usage.values(), Usage())
        decisions = [epoch.decision for epoch in self.epochs if epoch.decision]
        return {
            "groups": len(self.groups),
            "all_failure_groups": len(self.all_failure(self.groups)),
            "traces_built": recovered(self.groups),
            "unscored": sum(a.verdict is None for group in self.groups for a in group.attempts),
            "edits_kept": sum(edit.fate == "kept" for edit in self.edits),
            "validation": {
                **self.against_start(*self.best),
                "tested": bool(decisions) and all(decision.tested for decision in decisions),
                "proxy": self.proxy,
            },
            "gaps": [{"id": id, "needs": list(needs)} for id, needs in self.gaps().items()],
            "usage": usage.model_dump(),
            "stopped": self.stopped,
        }

    def conclusion(self) -> str:
        """Whether the run helped, in a sentence or two."""
        decisions = [epoch.decision for epoch in self.epochs if epoch.decision]
        if not (kept := [decision for decision in decisions if decision.keep]):
            if decisions or any(epoch.guides for epoch in self.epochs):
                return "No edit beat the starting guides, so they are kept."
            return "Nothing has been learned yet: no epoch has ended."
        if not self.baseline:
            return "There was no validation to gate on, so nothing shows that these guides help."
        scores = self.against_start(*self.best)
        if not scores["examples"]:
            return "The guides changed, but no validation example was scored both before and after."
        gain, most = scores["after"] - scores["before"], self.options.full_marks
        tested = all(decision.tested for decision in kept)
        return (
            f"The learned guides score {gain:+.2f} of {most:g} against the starting ones, "
            f"{'beyond noise' if tested else 'untested against noise'}. That is optimistic where "
            "this score chose the guides, so evaluate them on other data."
        )

    def origins(self) -> dict[str, dict[str, list[Origin]]]:
        """For each guide and each learned rule in it, the edits behind the rule, oldest first."""
        found: dict[str, dict[str, list[Origin]]] = {}
        for epoch in self.epochs:
            for edit in (edit for edit in epoch.edits if edit.fate == "kept"):
                rules = found.setdefault(edit.guide, {})
                earlier = [origin for rule in edit.old for origin in rules.pop(rule, [])]
                if edit.new:
                    origin = edit.model_dump(include={"batch", "examples", "reason"})
                    rules[edit.new] = [*earlier, Origin(epoch=epoch.number, **origin)]
        return found


def recovered(groups: list[Group]) -> int:
    return sum(group.build is not None and group.build.accepted for group in groups)


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 3)
