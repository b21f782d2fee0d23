"""How much a run may spend on learning."""

from dataclasses import dataclass
from typing import Literal

EffortName = Literal["light", "medium", "heavy"]

REPLAY = 0.5
"""What a replayed last turn counts for, in rollouts."""
BUILD = 3.0
"""What a built trace counts for, in rollouts."""


@dataclass(frozen=True)
class Effort:
    rollouts: int
    """How many it may spend before the gate. No lesson is begun that would not fit."""
    group_size: int
    builds: int
    """The most traces that are built for one batch."""
    wordings: int
    patience: int
    """The run ends when so many lessons in a row have not been kept."""
    gate_passes: Literal[1, 2, 4]
    guard_cases: int


EFFORTS: dict[EffortName, Effort] = {
    "light": Effort(
        rollouts=90, group_size=1, builds=2, wordings=2, patience=2, gate_passes=1, guard_cases=4
    ),
    "medium": Effort(
        rollouts=200, group_size=2, builds=2, wordings=3, patience=3, gate_passes=2, guard_cases=6
    ),
    "heavy": Effort(
        rollouts=900, group_size=4, builds=5, wordings=4, patience=5, gate_passes=4, guard_cases=16
    ),
}
