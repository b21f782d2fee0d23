"""Leads: results that only suggest an answer, such as a picture that looks alike.

A name from a lead stands once someone has compared the pictures, or a second source gives it. A
search for what the lead said is no second source, because it would agree with a wrong lead too.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from tracebuilder.records import Step, Task, Trace
from tracebuilder.words import mentions, names_in, stems, telling_words

_QUALIFIER = re.compile(r"\s*[(（].*|\s[-–|]\s.*")
"""As in "Mercury (planet)" and "Mercury - Wikipedia"."""


class _Hit(NamedTuple):
    observation: int
    id: str
    title: str
    text: str
    is_lead: bool


def _hits(number: int, step: Step) -> Iterator[_Hit]:
    """A result that lists no hits counts as one."""
    leads, listed = step.data.get("leads"), step.data.get("hits")
    if leads is True or not isinstance(listed, list):
        yield _Hit(number, "", "", step.result, leads is True)
        return
    for hit in listed:
        if isinstance(hit, dict):
            id, title, text = (str(hit.get(name) or "") for name in ("id", "title", "text"))
            is_lead = isinstance(leads, list) and hit.get("id") in leads
            yield _Hit(number, id, _QUALIFIER.sub("", title), f"{title}\n{text}", is_lead)


def unconfirmed(task: Task, trace: Trace, compared: Collection[int] = ()) -> dict[str, int]:
    """The names that the trace has from leads alone, each with the observation that offered it.

    `compared` holds the observations whose pictures someone has checked.
    """
    hits = [hit for number, step in enumerate(trace.steps, 1) for hit in _hits(number, step)]
    if not (leads := [hit for hit in hits if hit.is_lead]):
        return {}
    sources = _independent(task, trace, hits) & {claim.observation for claim in trace.claims}
    firm = [task.words, *(h.text for h in hits if not h.is_lead and h.observation in sources)]
    known = "\n".join(firm)
    confirmed = [h for h in leads if h.observation in compared or mentions(known, h.title)]
    known = "\n".join([known, *(hit.text for hit in confirmed)])
    said = "\n".join([trace.answer, *(claim.text for claim in trace.claims)])
    found: dict[str, int] = {}
    for lead in leads:
        names = [lead.title] if mentions(said, lead.title) else names_in(lead.text).values()
        for name in names:
            if mentions(said, name) and not mentions(known, name):
                found.setdefault(name, lead.observation)
    return found


def _independent(task: Task, trace: Trace, hits: list[_Hit]) -> set[int]:
    """The observations whose calls took nothing that only a lead or the reference gives."""

    def terms(some: Iterable[_Hit]) -> set[str]:
        return {term for hit in some for term in (hit.id, *stems(hit.text)) if term}

    borrowed = terms(hit for hit in hits if hit.is_lead) - set(stems(task.text))
    numbers = set()
    for number, step in enumerate(trace.steps, 1):
        values = " ".join(str(v) for v in step.arguments.values() if not isinstance(v, bool))
        used = {*telling_words(values), *(hit.id for hit in hits if mentions(values, hit.id))}
        if not (step.guessed or step.failed or borrowed & used):
            numbers.add(number)
            borrowed -= terms(h for h in hits if h.observation == number and not h.is_lead)
    return numbers
