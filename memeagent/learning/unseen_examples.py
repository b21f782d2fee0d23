"""The examples that a caller's own agent is scored on, in `learn`'s test and in `evaluate`."""

import logging
from collections.abc import Sequence

from memeagent.evaluation.seen import Marks, question_digest
from memeagent.learning.examples import Rows, split
from memeagent.learning.logs import Logs, Source, read_logs, rows_of
from memeagent.learning.testing import ALL_SEEN, Share
from tracebuilder.runtime.errors import SetupError
from tracebuilder.traces import Example

log = logging.getLogger(__name__)


def read_examples(source: Source, pass_mark: float, label: str) -> list[Example]:
    """Read questions with references, or logged conversations, from a table or from mappings."""
    rows = list(rows_of(source, label))
    if any("messages" in row.fields for row in rows):
        return _with_references(read_logs(rows, pass_mark))
    if not rows:
        raise SetupError(f"{label}s are missing. Give some, each a 'question' and a 'reference'.")
    for row in rows:
        if row.problem:
            raise SetupError(f"{row.where} {row.problem}")
        if not row.fields.get("question") or row.fields.get("reference") in (None, ""):
            raise SetupError(f"{row.where} needs a 'question' and a 'reference'.")
    try:
        # A table's empty cell is no id.
        return split(({k: v for k, v in row.fields.items() if v != ""} for row in rows), ())[0]
    except SetupError as error:
        raise SetupError(f"Among the {label.lower()}s: {error}") from None


def hold_out(share: Share, rows: Rows, logs: Logs) -> tuple[Rows, list[Example]]:
    """Return the rows to learn from, and the test. Without rows, it is taken out of the logs."""
    rows = list(rows)
    examples = split(rows, ())[0] or _with_references(logs)
    ids = share.of([example.id for example in examples])
    if rows:
        rows = [row for row, one in zip(rows, examples, strict=True) if one.id not in ids]
    else:
        logs.remove(ids)
    return rows, [example for example in examples if example.id in ids]


def unseen(
    tested: Sequence[Example], learned_from: Sequence[Example], earlier: Marks
) -> list[Example]:
    """Return the test examples whose questions this run and the starting guides have not met."""
    known = {question_digest(example.task) for example in learned_from}
    kept = [
        example
        for example in tested
        if question_digest(example.task) not in known and not earlier.has_question(example.task)
    ]
    if tested and not kept:
        raise SetupError(ALL_SEEN)
    if left_out := len(tested) - len(kept):
        log.warning("Test examples that are learned from too, and are left out: %d.", left_out)
    return kept


def _with_references(logs: Logs) -> list[Example]:
    """Return the conversations whose right answer is known, each as one question with its past."""
    tasks = ((one, one.task.content[0]["text"]) for one in logs.examples if one.reference)
    found = [
        one.model_copy(update={"task": one.task.model_copy(update={"words": words})})
        for one, words in tasks
    ]
    if not found:
        raise SetupError(
            "No logged conversation has a 'corrected_answer' or a passing 'score', so no answer "
            "could be judged. Add some, or give questions with references."
        )
    return found
