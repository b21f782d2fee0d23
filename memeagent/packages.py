"""A check that no module of the user's hides one of our packages.

The packages have everyday names, and Python looks in the user's folder first.
"""

from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("memeagent", "guides", "tracebuilder", "tooling")


def check_packages() -> None:
    for name in PACKAGES[1:]:
        spec = find_spec(name)
        found = Path(spec.origin) if spec and spec.origin else None
        if found and found.resolve() != Path(__file__).resolve().parents[1] / name / "__init__.py":
            raise ImportError(
                f"{found.parent if found.stem == '__init__' else found} hides memeagent's own "
                f"package '{name}'. Rename it, or start Python with -P to leave its folder out."
            )
