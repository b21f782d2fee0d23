"""What a run would spend, worked out without a call."""

import math
from collections.abc import Mapping

from guides import toolguide
from guides.baselines import grpo
from guides.options import Options
from tracebuilder.budget import Budget, Price, Usage

_TOOL_RESULT_TOKENS = 600
_REPLY_TOKENS = 200
_CASE_TOKENS = 700


def estimate(
    options: Options,
    *,
    examples: int,
    validation: int,
    tools: int,
    prompt_tokens: int,
    prices: Mapping[str, Price],
    worst: bool,
    builder: str = "agent",
) -> dict[str, Usage]:
    """Usage by role, retries aside. `prompt_tokens` is the size of a rollout's first request.

    The likely case takes three tool rounds a rollout, and one rollout in four to pass. The worst
    takes every round, and fails every rollout and every draft. `builder` is the role that pays
    for TraceBuilder's own calls.
    """
    fails, size = (1.0 if worst else 0.75), options.group_size
    rounds = options.max_rounds if worst else min(3, options.max_rounds)
    groups = options.epochs * examples
    stops_early = options.method == "ace" or (options.method == "mememind" and options.early_stop)
    per_group = sum(fails**k for k in range(size)) if stops_early else size
    rollouts = groups * per_group + (options.epochs + 1) * validation
    grown = prompt_tokens + rounds * _TOOL_RESULT_TOKENS // 2
    budget = Budget(prices=prices)

    def spend(role: str, calls: float, tokens: float) -> None:
        count = math.ceil(calls)
        usage = Usage(
            calls=count, prompt_tokens=int(count * tokens), completion_tokens=count * _REPLY_TOKENS
        )
        budget.spend(role, usage)

    spend("agent", rollouts * (rounds + 1), grown)
    spend("judge", rollouts, 1000)
    if options.method == "mememind":
        builds, drafts = groups * fails**size * options.tracebuilder, 3 if worst else 2
        spend(builder, builds * (1 + rounds + 2 * drafts), grown)
        spend("judge", builds * drafts, 1000)
        spend("verifier", builds * drafts, grown)
        batch = min(examples, options.batch_size or toolguide.BATCH_SIZE)
        edits = options.epochs * math.ceil(examples / batch) * (1 + tools * options.tool_guides)
        spend("curator", edits, 1500 + 2 * batch * _CASE_TOKENS)
        spend("curator", edits, 400 + batch * 150)
    elif options.method == "ace":
        spend("curator", groups * (per_group + 1 + options.screen_baselines), 3000)
    else:
        steps = options.epochs * max(1, examples // (options.batch_size or grpo.BATCH_SIZE))
        spend("curator", groups * (size + 2) + steps * (1 + 12 * options.screen_baselines), 1500)
    return dict(budget.by_role)
