"""Failures, sorted by what they cost: one item, the run, or nothing yet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracebuilder.budget import Usage


class Error(Exception):
    """The base of every error that is raised on purpose."""


class SetupError(Error):
    """The user's input or settings cannot be used. Nothing has been spent."""


class CallFailed(Error):
    """One call gave nothing usable. Its item is unscored, which is not a score of zero."""

    kind = "failed"
    wasted: "Usage | None" = None
    """The tokens of the unusable reply, which are paid for all the same."""

    @property
    def note(self) -> str:
        """As records keep it, with its kind first."""
        return f"{self.kind}: {self}"


class ReplyError(CallFailed):
    """A model answered, but not in a usable form."""

    kind = "unreadable"


class Refusal(CallFailed):
    """A model or its provider declined the content."""

    kind = "refused"


class Outage(CallFailed):
    """A server did not answer, retries included."""

    kind = "outage"


class Stop(Error):
    """No further call can help, so the whole run ends. Finished work is kept."""


class BudgetReached(Stop):
    """The next call would pass a cap."""


class RoleFailed(Stop):
    """A model cannot serve any request: a wrong key, no credit, or a server that is down."""
