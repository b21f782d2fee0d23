"""Explain memes with a tool-using agent, and teach any agent with guides instead of training.

The names in `__all__` are the whole public API. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from guides.applying import apply_guides
    from guides.learning import Learned
    from guides.text import Guides
    from memeagent.answers import Explanation
    from memeagent.api import aadapt, adapt, aexplain, explain
    from memeagent.starting import load_guides
    from memeagent.teaching import alearn, learn
    from tracebuilder.errors import CallFailed, Error, RoleFailed, SetupError

__all__ = [
    "CallFailed",
    "Error",
    "Explanation",
    "Guides",
    "Learned",
    "RoleFailed",
    "SetupError",
    "aadapt",
    "adapt",
    "aexplain",
    "alearn",
    "apply_guides",
    "explain",
    "learn",
    "load_guides",
]

_HOMES = {
    "guides.applying": ("apply_guides",),
    "guides.learning": ("Learned",),
    "guides.text": ("Guides",),
    "memeagent.answers": ("Explanation",),
    "memeagent.api": ("aadapt", "adapt", "aexplain", "explain"),
    "memeagent.starting": ("load_guides",),
    "memeagent.teaching": ("alearn", "learn"),
    "tracebuilder.errors": ("CallFailed", "Error", "RoleFailed", "SetupError"),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'memeagent' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
