"""The examples that a caller gives to `learn`."""

from collections.abc import Iterable, Mapping
from typing import Any

from guides.run.folder import digest
from guides.run.loop import held_out
from tracebuilder.runtime.errors import SetupError
from tracebuilder.traces import Example, Task

Rows = Iterable[Mapping[str, Any]]


def split(rows: Rows, validation: Rows | None) -> tuple[list[Example], list[Example]]:
    """Return the examples to learn from, and those to validate on."""
    seen: dict[str, str] = {}
    examples = _read(rows, "Example", seen)
    if validation is not None:
        return examples, _read(validation, "Validation example", seen)
    ids = held_out([example.id for example in examples]) if examples else set()
    return [e for e in examples if e.id not in ids], [e for e in examples if e.id in ids]


def _read(rows: Rows, label: str, seen: dict[str, str]) -> list[Example]:
    examples = []
    for number, row in enumerate(rows, 1):
        where = f"{label} {number}"
        if not isinstance(row, Mapping) or not row.get("question") or row.get("reference") is None:
            raise SetupError(f"{where} needs a 'question' and a 'reference'.")
        question = row["question"]
        content = [{"type": "text", "text": question}] if isinstance(question, str) else question
        if not isinstance(content, list) or not all(
            isinstance(block, dict) and "type" in block for block in content
        ):
            raise SetupError(f"{where}: a question is text, or a list of content blocks.")
        name = digest(question) if row.get("id") is None else str(row["id"])
        if seen.setdefault(name, where) != where:
            same = "question" if row.get("id") is None else "id"
            raise SetupError(f"{where} has the same {same} as {seen[name].lower()}. Drop one.")
        words = "\n".join(str(block["text"]) for block in content if "text" in block)
        task = Task(id=name, content=content, words=words)
        examples.append(Example(task=task, reference=str(row["reference"])))
    return examples
