"""Explain memes with a tool-using agent, and teach any agent with guides instead of training.

The names in `__all__` are the whole public API. Each is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from memeagent.packages import check_packages

if TYPE_CHECKING:
    from guides.format import Guides
    from guides.run.loop import Learned
    from memeagent.agent.answers import Explanation
    from memeagent.api import (
        Evaluation,
        aadapt,
        adapt,
        adetect,
        aevaluate,
        aexplain,
        detect,
        evaluate,
        explain,
    )
    from memeagent.detection.detector import Detection
    from memeagent.learning.apply import apply_guides
    from memeagent.learning.learn import alearn, learn
    from memeagent.starting_guides import load_guides
    from tracebuilder.runtime.errors import CallFailed, Error, RoleFailed, SetupError

__all__ = [
    "CallFailed",
    "Detection",
    "Error",
    "Evaluation",
    "Explanation",
    "Guides",
    "Learned",
    "RoleFailed",
    "SetupError",
    "aadapt",
    "adapt",
    "adetect",
    "aevaluate",
    "aexplain",
    "alearn",
    "apply_guides",
    "detect",
    "evaluate",
    "explain",
    "learn",
    "load_guides",
]

_HOMES = {
    "guides.format": ("Guides",),
    "guides.run.loop": ("Learned",),
    "memeagent.api": (
        *("explain", "aexplain", "detect", "adetect", "adapt", "aadapt"),
        *("evaluate", "aevaluate", "Evaluation"),
    ),
    "memeagent.detection.detector": ("Detection",),
    "memeagent.agent.answers": ("Explanation",),
    "memeagent.learning.apply": ("apply_guides",),
    "memeagent.learning.learn": ("alearn", "learn"),
    "memeagent.starting_guides": ("load_guides",),
    "tracebuilder.runtime.errors": ("CallFailed", "Error", "RoleFailed", "SetupError"),
}


if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                check_packages()
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'memeagent' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
