"""What a run's roles cost, and the estimate that `--dry-run` prints."""

from collections.abc import Mapping
from typing import Any

from guides.run.estimate import Workload, estimate
from memeagent.learning.plan import Plan
from memeagent.settings import Role, Settings, flag_of
from tracebuilder.runtime.budget import Caps, Price, Usage
from tracebuilder.runtime.errors import SetupError

Owners = Mapping[Role, Role]
"""For each role that calls a model, the role whose model and price it uses."""


def prices_of(settings: Settings, owners: Owners, caps: Caps) -> dict[str, Price]:
    """Return each role's price, where it is known. A cap on the cost needs them all."""
    prices: dict[str, Price] = {}
    for role, owner in owners.items():
        if numbers := settings.of(role).price or settings.of(owner).price:
            prices[role] = Price(prompt=numbers[0], completion=numbers[1])
        elif caps.cost is not None:
            flag = flag_of(owner, "price")
            raise SetupError(f"--max-cost needs the {role}'s price. Give {flag} PROMPT/COMPLETION.")
    return prices


def forecast(
    plan: Plan,
    settings: Settings,
    owners: Owners,
    *,
    examples: int,
    validation: int,
    test: int,
    tools: int,
    first_prompt: int,
    testers: Owners | None = None,
) -> dict[str, Any]:
    """Return the usage of each role in a likely case and a bad one. No model is called.

    `testers` are roles that only the test calls.
    """
    everyone = {**(testers or {}), **owners}
    prices, cases = prices_of(settings, everyone, plan.caps), {}
    for case in ("likely", "worst"):
        work = Workload(plan.options, examples, validation, tools, first_prompt, case == "worst")
        calls = [
            # Without a model of its own, the builder's calls count as the agent's.
            ("agent" if role == "builder" and role not in owners else role, number, size)
            for role, number, size in plan.optimizer.calls(work)
        ]
        calls = [call for call in calls if call[0] in owners]
        if attempts := 2 * test:
            rollouts = ("agent", attempts * (work.rounds + 1), work.prompt)
            calls += [call for call in (rollouts, ("judge", attempts, 1000)) if call[0] in everyone]
        paid = estimate(calls, prices)
        paid["total"] = sum(paid.values(), Usage())
        cases[case] = {
            role: usage.model_dump(exclude={"cached_tokens"}) for role, usage in paid.items()
        }
    return {"examples": examples, "validation": validation, "test": test, **cases}
