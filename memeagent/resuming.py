"""Resuming: the runs of earlier releases, and commands with no run folder, such as `eval`."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from guides.runs import digest, open_run
from memeagent.explainer import default_concurrency
from memeagent.settings import Settings
from tracebuilder.budget import Budget
from tracebuilder.errors import RoleFailed
from tracebuilder.metering import Meter

FORMER_STARTING_GUIDES = (
    {
        "shared.md": "a3c22b19d527486a",
        "tools/crop.md": "55223196c1fe6bf6",
        "tools/image_search.md": "9d973302556f337f",
        "tools/text_search.md": "add8df7936dba3bc",
    },
)
"""The packaged guides of each earlier release, as its runs recorded them in `run.json`."""


@contextmanager
def resumable(settings: Settings, facts: Mapping[str, Any]) -> Iterator[Meter]:
    """Work with the same facts resumes until it has once run to its end, and then starts anew."""
    folder = settings.home / "unfinished" / digest(facts)
    with open_run(folder, facts) as journal:
        budget = Budget(spent=journal.spending(), on_spend=journal.set_spending)
        meter = Meter(budget, journal, concurrency=default_concurrency(settings))
        try:
            yield meter
        except RoleFailed as error:
            raise RoleFailed(f"{error} The same command resumes from here.") from error
        finally:
            meter.forget_outages()
    shutil.rmtree(folder, ignore_errors=True)
