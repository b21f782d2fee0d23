"""Every failure, sorted by what it costs: nothing yet, one item, or the run.

A message names the cause and the remedy, and holds no key.
"""

import logging
import os
import re
from functools import cache


class Error(Exception):
    """The base of every error that is raised on purpose."""


class SetupError(Error):
    """A file, an argument or a setting from the user cannot be used."""


class CallFailed(Error):
    """One call gave nothing usable. Its item is unscored, which is not a score of zero.

    `retries` is how often such a call is worth repeating, and `wait` the pause that was asked for.
    """

    kind = "failed"

    def __init__(self, *args: object, retries: int = 0, wait: float | None = None) -> None:
        super().__init__(*args)
        self.retries, self.wait = retries, wait

    @property
    def note(self) -> str:
        """The failure as records keep it: its kind, a colon and its message."""
        return f"{self.kind}: {self}"


class ReplyError(CallFailed):
    """A model answered, but not in a usable form."""

    kind = "unreadable"


class Refusal(CallFailed):
    """A model or its provider declined the content."""

    kind = "refused"


class Outage(CallFailed):
    """A model's server did not answer."""

    kind = "outage"


class SearchError(CallFailed):
    """A search service or a download failed."""


class Stop(Error):
    """No further call can help, so the whole run ends. Finished work is kept."""


class BudgetReached(Stop):
    """The next call would pass a cap."""


class DiskFull(Stop):
    """Nothing more can be saved."""


class RoleFailed(Stop):
    """A model cannot serve any request: a wrong key, no credit, or a server that is down."""


class ModelUnavailable(RoleFailed):
    """A pretrained model could not be downloaded or loaded."""


@cache
def warn_once(log: logging.Logger, message: str) -> None:
    log.warning("%s", message)


def described(error: BaseException) -> str:
    """Return another library's exception as one short line, with the environment's keys hidden."""
    text = re.sub(r"\bsk-[\w*-]{6,}", "[key]", " ".join(str(error).split()))
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|TOKEN|SECRET|PASSWORD", name):
            text = text.replace(value, "[key]")
    return f"{type(error).__name__}: {text[:200]}".removesuffix(": ")
