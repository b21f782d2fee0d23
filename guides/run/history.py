"""A run's options and what happened in it, as `history.json` keeps them."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field, field_validator

from guides.run.effort import EffortName
from guides.run.gate import Decision, paired
from tracebuilder.groups import Attempt, Cause, Group, all_failed
from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.records import Record

FORMAT = 3

EditFate = Literal[
    "pending",
    "kept",
    "gate",
    "race",
    "strangers",
    "leak",
    "pinned",
    "budget",
    "duplicate",
    "no change",
    "failed",
]
"""What became of an edit. `pending` awaits the gate, `kept` won there and `gate` lost there.

The others name the reason that it never reached the gate.
"""

Validation = dict[str, Attempt]
"""One pass over the validation data: an attempt for each example's id."""


class Options(Record):
    """A run's options. Each can change the result, so a run refuses to resume under others."""

    method: str = "mememind"
    effort: EffortName = "medium"
    epochs: int = Field(3, ge=1)
    every_epoch: bool = False
    """Whether the epochs were asked for by number, so that the effort does not cut them short."""
    seed: int = 0
    """What shuffles the examples."""
    group_size: int = Field(8, ge=1)
    pass_mark: float = 10
    full_marks: float = Field(15, gt=0)
    max_rounds: int = Field(5, ge=1)
    batch_size: int | None = Field(None, ge=1)
    """The number of groups in one learning step: by default 10, and 50 for Training-Free GRPO."""
    tracebuilder: bool = True
    tool_guides: bool = True
    keep_facts: bool = False
    """Whether rules may hold a business's names and facts. A person's details never pass."""

    # Our additions to the published method.
    early_stop: bool = True
    check_quotes: bool = True
    check_guesses: bool = True
    withhold_answers: bool = True
    noise_margin: bool = True
    sequential_gate: bool = True
    race: bool = True
    """Whether failures are diagnosed and lessons raced. If not, the loop is the published one."""
    remind: bool = True
    """Whether the agent reads a tool's rules again after that tool's result."""
    screen_baselines: bool = True
    shared_budget: int | None = Field(4000, ge=1)
    """The size limit of the shared guide's rules. Like the next two, it is in UTF-8 bytes."""
    tool_budget: int | None = Field(2000, ge=1)
    baseline_budget: int | None = Field(12000, ge=1)

    @property
    def groups_in_batch(self) -> int:
        return self.batch_size or 10


PAPER: dict[str, Any] = {
    "early_stop": False,
    "check_quotes": False,
    "check_guesses": False,
    "withhold_answers": False,
    "noise_margin": False,
    "sequential_gate": False,
    "race": False,
    "remind": False,
    "screen_baselines": False,
    "shared_budget": None,
    "tool_budget": None,
    "baseline_budget": None,
}
"""The options of `--preset paper`, which turns our additions off."""


def totals(*passes: Validation) -> dict[str, float | None]:
    """Return each example's mean over the passes that scored it."""
    return {name: mean_of(one[name].total for one in passes if name in one) for name in passes[0]}


def mean(*passes: Validation) -> float | None:
    return mean_of(totals(*passes).values())


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


class Worth(Record):
    """What an edit gained in a race's final: the mean over paired, fresh rollouts."""

    gain: float
    examples: int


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
    """The examples that led to it in this epoch. It is empty where the curator cited none."""
    fate: EditFate = "pending"
    detail: str = ""
    worth: Worth | None = None


class Epoch(BaseModel):
    """The record of one epoch: its groups, its edits, and the gate's decision on them."""

    number: int
    groups: list[Group] = Field(default_factory=list)
    edits: list[Edit] = Field(default_factory=list)
    read: list[str] = Field(default_factory=list)
    """The examples whose failures the curator of a race was shown."""
    raced: dict[str, Attempt] = Field(default_factory=dict)
    """The races' rollouts that are in no group, by their example, guides and sample."""
    spent: float = 0
    """The effort that went on groups, builds, races and their guard cases, in rollouts."""
    validation: Validation = Field(default_factory=dict)
    repeats: list[Validation] = Field(default_factory=list)
    """Further passes under the candidate, made whenever a decision about it was close."""
    decision: Decision | None = None
    guides: dict[str, str] = Field(default_factory=dict)
    """The files of the best guides at the epoch's end."""

    # Only the histories of earlier releases have these: a trial of the last edits, and the gate's
    # decisions and passes on halves of the edits.
    last_trial: Validation = Field(default_factory=dict)
    other_decisions: list[Decision] = Field(default_factory=list)
    other_passes: list[Validation] = Field(default_factory=list)

    def settle(self, fate: EditFate) -> None:
        """Give this fate to every edit that is still pending."""
        for edit in self.edits:
            if edit.fate == "pending":
                edit.fate = fate


class Origin(BaseModel):
    """The place in a run at which an edit was made, and the curator's reason for it."""

    epoch: int
    batch: int
    examples: tuple[str, ...]
    reason: str
    worth: Worth | None = None


class History(BaseModel):
    """The record of a whole run."""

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
    ended: str | None = None
    """Why the run was finished before its last epoch or example, if it was."""

    @field_validator("options", mode="before")
    @classmethod
    def _migrate(cls, options: Any) -> Any:
        """Read the options of a run from before races, two of which have gone."""
        if not isinstance(options, dict) or "race" in options:
            return options
        return {k: v for k, v in options.items() if k not in ("trials", "partial_traces")} | {
            "race": False
        }

    @property
    def causes(self) -> dict[str, int]:
        """How many diagnosed failures each cause had. A failure may have two."""
        found = [group.diagnosis for group in self.groups if group.diagnosis]
        counts = Counter[str](one.cause for one in found if not one.failure)
        counts["not used"] += sum(one.also_not_used for one in found)
        return {cause: counts[cause] for cause in get_args(Cause)}

    @property
    def causes_in_words(self) -> str:
        counts = ", ".join(f"{cause} in {count}" for cause, count in self.causes.items())
        twice = sum(group.diagnosis.also_not_used for group in self.groups if group.diagnosis)
        return f"The evidence was {counts}." + (f" {twice} had two causes." if twice else "")

    @property
    def groups(self) -> list[Group]:
        return [group for epoch in self.epochs for group in epoch.groups]

    @property
    def edits(self) -> list[Edit]:
        return [edit for epoch in self.epochs for edit in epoch.edits]

    @property
    def unpriced(self) -> list[str]:
        """The roles that used tokens but have no price, so that the run's cost leaves them out."""
        return [role for role, usage in self.usage.items() if usage.tokens and not usage.cost]

    def all_failure(self, groups: list[Group]) -> list[Group]:
        """Return the groups in which every rollout was judged and none passed."""
        return [group for group in groups if all_failed(group.attempts, self.options.pass_mark)]

    @property
    def best_passes(self) -> tuple[Validation, list[Validation]]:
        """The first and the further passes under the guides that the run ships."""
        kept = [epoch for epoch in self.epochs if epoch.decision and epoch.decision.keep]
        return (kept[-1].validation, kept[-1].repeats) if kept else (self.baseline, self.repeats)

    def against_start(self, first: Validation, repeats: list[Validation]) -> dict[str, Any]:
        """Return the means before and after, over the examples that were scored both times."""
        pairs = paired(totals(self.baseline, *self.repeats), totals(first, *repeats))
        return {
            "before": _rounded(mean_of(old for old, _ in pairs)),
            "after": _rounded(mean_of(new for _, new in pairs)),
            "examples": len(pairs),
            "unscored": len(self.baseline) - len(pairs),
        }

    def gaps(self) -> dict[str, tuple[str, ...]]:
        """Return what no tool could supply, for each example that nobody answered well."""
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
            "failures": {cause.replace(" ", "_"): count for cause, count in self.causes.items()},
            "traces_built": recovered(self.groups),
            "unscored": sum(a.verdict is None for group in self.groups for a in group.attempts),
            "edits_kept": sum(edit.fate == "kept" for edit in self.edits),
            "validation": {
                **self.against_start(*self.best_passes),
                "tested": bool(decisions) and all(decision.tested for decision in decisions),
                "proxy": self.proxy,
            },
            "gaps": [{"id": id, "needs": list(needs)} for id, needs in self.gaps().items()],
            "usage": usage.model_dump(),
            "stopped": self.stopped,
            "ended": self.ended,
        }

    def _leaks(self) -> str:
        """Return a sentence on the edits that were refused as leaks, if there are any."""
        causes = [edit.detail.rstrip(".") for edit in self.edits if edit.fate == "leak"]
        commonest = "; ".join(cause for cause, _ in Counter(causes).most_common(3))
        return f" The leak screen refused {len(causes)}: {commonest}." if causes else ""

    def conclusion(self) -> str:
        """Return a sentence or two that say whether the run helped."""
        decisions = [epoch.decision for epoch in self.epochs if epoch.decision]
        if not (kept := [decision for decision in decisions if decision.keep]):
            if decisions:
                return "No edit beat the starting guides, so they are kept."
            if any(edit.fate in ("race", "strangers") for edit in self.edits):
                return f"No edit won its race, so the starting guides are kept.{self._leaks()}"
            if self.ended and not self.edits:
                return "No rollout failed, so the starting guides are kept."
            if any(epoch.guides for epoch in self.epochs):
                return (
                    f"No edit reached validation, so the starting guides are kept.{self._leaks()}"
                )
            return "Nothing has been learned yet: no epoch has ended."
        if not self.baseline:
            return "There was no validation to gate on, so nothing shows that these guides help."
        scores = self.against_start(*self.best_passes)
        if not scores["examples"]:
            return "The guides changed, but no validation example was scored both before and after."
        gain, most = scores["after"] - scores["before"], self.options.full_marks
        tested = all(decision.tested for decision in kept)
        return (
            f"The learned guides score {gain:+.2f} of {most:g} against the starting ones, "
            f"{'beyond noise' if tested else 'untested against noise'}. That is optimistic where "
            "this score chose the guides, so evaluate them on other data."
        )

    @property
    def versions(self) -> list[dict[str, str]]:
        """The files of the starting guides, and of the best guides after each finished epoch."""
        return [self.start, *(epoch.guides for epoch in self.epochs if epoch.guides)]

    def origins(self) -> dict[str, dict[str, list[Origin]]]:
        """Return the edits behind each learned rule, oldest first, by guide and by rule."""
        found: dict[str, dict[str, list[Origin]]] = {}
        for epoch in self.epochs:
            for edit in (edit for edit in epoch.edits if edit.fate == "kept"):
                rules = found.setdefault(edit.guide, {})
                earlier = [origin for rule in edit.old for origin in rules.pop(rule, [])]
                if edit.new:
                    origin = edit.model_dump(include={"batch", "examples", "reason", "worth"})
                    rules[edit.new] = [*earlier, Origin(epoch=epoch.number, **origin)]
        return found


def recovered(groups: list[Group]) -> int:
    """Return the number of groups for which a built trace was accepted."""
    return sum(group.build is not None and group.build.accepted for group in groups)


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 3)
