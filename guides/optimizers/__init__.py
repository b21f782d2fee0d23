"""Ways to improve guides from rollouts. Each is a module that follows `Optimizer`."""

from guides.optimizers import ace, grpo, toolguide
from guides.run.harness import Optimizer

OPTIMIZERS: dict[str, Optimizer] = {
    "mememind": toolguide,
    "ace": ace,
    "tf-grpo": grpo,
}
