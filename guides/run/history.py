"""A run's options and what happened in it, as `history.json` keeps them."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field

from guides.run.gate import Decision
from tracebuilder.groups import Attempt, Group, all_failed
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.records import Record

FORMAT = 1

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
    screen_baselines: bool = True
    shared_budget: int | None = Field(4000, ge=1)
    """Size limits, in UTF-8 bytes of rules."""
    tool_budget: int | None = Field(2000, ge=1)
    baseline_budget: int | None = Field(12000, ge=1)


PAPER: dict[str, Any] = {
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


def totals(validation: Mapping[str, Attempt]) -> dict[str, float | None]:
    return {name: attempt.total for name, attempt in validation.items()}


def mean(validation: Mapping[str, Attempt]) -> float | None:
    scored = [attempt.total for attempt in validation.values() if attempt.total is not None]
    return fmean(scored) if scored else None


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
    """Whose groups, in this epoch, led to it."""
    fate: Fate = "pending"
    detail: str = ""


class Epoch(BaseModel):
    number: int
    groups: list[Group] = Field(default_factory=list)
    edits: list[Edit] = Field(default_factory=list)
    validation: Validation = Field(default_factory=dict)
    decision: Decision | None = None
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

    def all_failure(self, groups: list[Group]) -> list[Group]:
        return [group for group in groups if all_failed(group.attempts, self.options.pass_mark)]

    @property
    def best(self) -> Validation:
        """The validation of the guides that the run ships."""
        kept = [e.validation for e in self.epochs if e.decision and e.decision.keep]
        return kept[-1] if kept else self.baseline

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
                "before": _rounded(mean(self.baseline)),
                "after": _rounded(mean(self.best)),
                "examples": len(self.baseline),
                "tested": bool(decisions) and all(decision.tested for decision in decisions),
                "proxy": self.proxy,
            },
            "usage": usage.model_dump(),
            "stopped": self.stopped,
        }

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
