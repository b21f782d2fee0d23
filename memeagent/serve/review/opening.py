"""Opening a results file as the kind of review that it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from memeagent.serve.review.base import decisions_of
from memeagent.serve.review.drafts import DraftReview
from memeagent.serve.review.items import result_rows
from memeagent.serve.review.verdicts import VerdictReview
from tracebuilder.runtime.errors import SetupError


@contextmanager
def open_review(results: Path) -> Iterator[DraftReview | VerdictReview]:
    if not (results := results.expanduser()).is_file():
        raise SetupError(
            f"{results} is not a file. Give what `explain --out` or `detect --out` wrote."
        )
    path = decisions_of(results)
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0).acquire()
    except Timeout:
        raise SetupError(f"Another server is writing {path}. Use that one, or stop it.") from None
    with lock:
        explains = any("explanation" in row.fields for row in result_rows(results))
        yield (DraftReview if explains else VerdictReview)(results)
