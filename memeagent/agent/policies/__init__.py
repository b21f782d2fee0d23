"""The turn policies. A model's profile picks one."""

from memeagent.agent.policies.assisted import AssistedPolicy
from memeagent.agent.policies.base import Assignment, TurnPolicy
from memeagent.agent.policies.native import NativePolicy
from memeagent.agent.policies.prompted import FINAL, PromptedPolicy, ToolsInPrompt
from memeagent.models.profile import Profile, ToolCalls
from tracebuilder.runtime.chat import Model

__all__ = ["PRIVATE_ACTIONS", "Assignment", "TurnPolicy", "policy_for", "with_tool_calls"]

PRIVATE_ACTIONS = (FINAL,)
"""The actions that a policy adds to the agent's tools."""

_POLICIES: dict[ToolCalls, type[TurnPolicy]] = {
    "native": NativePolicy,
    "prompted": PromptedPolicy,
    "none": AssistedPolicy,
}


def policy_for(profile: Profile) -> type[TurnPolicy]:
    return _POLICIES[profile.tool_calls]


def with_tool_calls(model: Model, profile: Profile) -> Model:
    """Return a model that may be offered tools outside the agent's loop, as the builder's is."""
    return ToolsInPrompt(model) if profile.tool_calls == "prompted" else model
