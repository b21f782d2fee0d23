"""Failures of the tools. Every message names the cause and the remedy."""

from importlib.util import find_spec


class BadInput(Exception):
    """A file, folder or setting from the user cannot be used."""


class SearchError(Exception):
    """An outside service failed. It costs one result, never the run, and holds no key."""


class ModelUnavailable(Exception):
    """A pretrained model could not be downloaded or loaded."""


def installed(*modules: str) -> bool:
    return all(find_spec(module) is not None for module in modules)


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise `BadInput` with the install command unless the extra's modules are present."""
    if not installed(*modules):
        raise BadInput(
            f"{purpose} needs the '{extra}' extra. "
            f'In a memeagent checkout, run: pip install ".[{extra}]"'
        )
