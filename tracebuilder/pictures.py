"""Choosing and labelling the pictures that tools returned, for a request that holds only a few."""

from collections.abc import Iterable, Sequence
from typing import Any

from tracebuilder.journal import Journal
from tracebuilder.prompting import inert
from tracebuilder.records import Step, Task

Block = dict[str, Any]
Picture = dict[str, str]
"""A `label` and a data `url`."""
Pictures = Sequence[Picture]
Numbered = tuple[int, Picture]
"""A picture after the number of its observation."""


def labelled(origin: str, picture: Picture) -> list[Block]:
    return [
        {"type": "text", "text": inert(f"{origin}: {picture['label']}")},
        {"type": "image_url", "image_url": {"url": picture["url"]}},
    ]


def task_pictures(task: Task) -> list[Block]:
    return [block for block in task.content if block["type"] != "text"]


def stored_pictures(step: Step, journal: Journal) -> Pictures:
    """Traces hold no pictures, or a long run would fill the memory. The journal has them."""
    pictures: Pictures = (journal.get(step.pictures_key) or {}).get("pictures", [])
    return pictures


def by_need(
    steps: Sequence[Step], pictures: Sequence[Pictures], wanted: Iterable[int]
) -> list[Numbered]:
    """The pictures of these observations, with the leads' last, as a full request drops the first.

    `pictures` has one item for each step.
    """
    numbers = set(wanted)
    found = [(n, picture) for n, own in enumerate(pictures, 1) if n in numbers for picture in own]
    return sorted(found, key=lambda item: bool(steps[item[0] - 1].data.get("leads")))


def fitting(pictures: Sequence[Numbered], task: Task, limit: int) -> list[Numbered]:
    """The last of them, as many as there is room for beside the task's own."""
    room = limit - len(task_pictures(task))
    return list(pictures[-room:]) if room > 0 else []


def after_task(task: Task, pictures: Sequence[Numbered]) -> list[Block]:
    blocks = (labelled(f"Picture from observation {n}", picture) for n, picture in pictures)
    return [*task.content, *(block for pair in blocks for block in pair)]
