"""The settings of the learning loop."""

from typing import Any, Literal

from pydantic import Field

from tracebuilder.records import Record

Method = Literal["mememind", "ace", "tf-grpo"]


class Options(Record):
    """Everything here can change the result, so a run refuses to resume under other values."""

    method: Method = "mememind"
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
