"""What a run would spend, worked out without a call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from guides.run.history import Options
from tracebuilder.runtime.budget import Budget, Price, Usage

Calls = list[tuple[str, float, float]]
"""Roles, each with a number of calls and the tokens in one prompt."""

_TOOL_RESULT_TOKENS = 600
_REPLY_TOKENS = 200


@dataclass(frozen=True)
class Workload:
    """The size of a run, in the likely case or the worst.

    In the likely case a rollout takes three tool rounds, and one rollout in four passes.
    The worst takes every round, and fails every rollout and every draft.
    """

    options: Options
    examples: int
    validation: int
    tools: int
    first_prompt: int
    """The tokens in a rollout's first request."""
    worst: bool

    @property
    def failure_rate(self) -> float:
        return 1.0 if self.worst else 0.75

    @property
    def rounds(self) -> int:
        return self.options.max_rounds if self.worst else min(3, self.options.max_rounds)

    @property
    def groups(self) -> int:
        return self.options.epochs * self.examples

    @property
    def prompt(self) -> int:
        return self.first_prompt + self.rounds * _TOOL_RESULT_TOKENS // 2

    def group_size(self, *, early_stop: bool) -> float:
        size = self.options.group_size
        return sum(self.failure_rate**k for k in range(size)) if early_stop else size

    def rollouts(self, group_size: float) -> Calls:
        """Return the calls for the groups, and for one pass of validation in each epoch."""
        return self.calls_for(
            self.groups * group_size + (self.options.epochs + 1) * self.validation
        )

    def calls_for(self, rollouts: float) -> Calls:
        return [("agent", rollouts * (self.rounds + 1), self.prompt), ("judge", rollouts, 1000)]

    def builds(self, count: float) -> Calls:
        drafts = 3 if self.worst else 2
        return [
            ("builder", count * (1 + self.rounds + 2 * drafts), self.prompt),
            ("judge", count * drafts, 1000),
            ("verifier", count * drafts, self.prompt),
        ]


def estimate(calls: Calls, prices: Mapping[str, Price]) -> dict[str, Usage]:
    """Return each role's usage, without retries."""
    budget = Budget(prices=prices)
    for role, number, tokens in calls:
        count = math.ceil(number)
        prompts, replies = int(count * tokens), count * _REPLY_TOKENS
        budget.spend(role, Usage(calls=count, prompt_tokens=prompts, completion_tokens=replies))
    return dict(budget.by_role)
