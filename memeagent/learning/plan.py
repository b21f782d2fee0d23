"""The options that `adapt` and `learn` share, checked in one place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from guides.optimizers import OPTIMIZERS
from guides.run.effort import EFFORTS
from guides.run.folder import run_folder_of
from guides.run.harness import Optimizer
from guides.run.history import PAPER, Options
from tracebuilder.runtime.budget import Caps
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.records import checked


@dataclass(frozen=True)
class Plan:
    """How to learn, whatever the agent and the data."""

    out: Path
    options: Options
    optimizer: Optimizer
    caps: Caps
    fresh: bool = False
    progress: Progress = quietly

    @classmethod
    def from_arguments(cls, given: Mapping[str, Any], *, full_marks: float) -> Self:
        """Make a plan from the arguments of `adapt` or `learn`, which are taken by their names."""
        if (method := given["method"]) not in OPTIMIZERS:
            known = ", ".join(OPTIMIZERS)
            raise SetupError(f"There is no method {method!r} for this task. Choose from: {known}.")
        if not 0 <= given["pass_mark"] <= full_marks:
            raise SetupError(f"pass_mark must be from 0 to {full_marks}, the judge's full marks.")
        named = {name: given[name] for name in Options.model_fields if given.get(name) is not None}
        named |= PAPER if is_paper(given["preset"]) else {"race": method == "mememind"}
        named["every_epoch"] = "epochs" in named
        if named["race"]:
            named.setdefault("group_size", EFFORTS[given["effort"]].group_size)
        caps = {name: given[f"max_{name}"] for name in Caps.model_fields}
        return cls(
            Path(given["out"]).expanduser(),
            checked(Options, full_marks=full_marks, **named),
            OPTIMIZERS[method],
            checked(Caps, **caps),
            given["fresh"],
            given["progress"] or quietly,
        )

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=self.options.model_copy(update=changes))

    @property
    def run(self) -> Path:
        return run_folder_of(self.out)


def is_paper(preset: str | None) -> bool:
    if preset not in (None, "paper"):
        raise SetupError(f"There is no preset {preset!r}. The only one is 'paper'.")
    return preset == "paper"


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise SetupError("limit must be at least 1.")
