"""Checking that a built trace's claims rest on what its tools really returned.

A lead only suggests an answer, as a picture that looks alike does. A name from a lead stands once
someone has compared the pictures, or a second source gives it. A search for what the lead said is
no second source, because it would agree with a wrong lead too.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import BaseModel

from tracebuilder.quotes import is_quoted_from, is_telling
from tracebuilder.runtime.chat import Model, ask, bounded
from tracebuilder.runtime.limits import room_for_pictures
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.toolbox import Pictures, after_task, by_need, fitting, task_pictures
from tracebuilder.traces import Claim, Step, Task, Trace
from tracebuilder.words import mentions, names_in, stems, telling_words


class Objection(str):
    """A complaint for the builder to read. `about` is the claim or the name at fault."""

    about: str

    def __new__(cls, about: str, fault: str) -> Self:
        objection = super().__new__(cls, f'"{about}" {fault}')
        objection.about = about
        return objection


Verifier = Callable[[Task, Trace, Sequence[Pictures]], Awaitable[list[Objection]]]
"""A check that objects to each unsupported claim. It gets the pictures, and never the reference."""

_PROMPTS = Prompts("tracebuilder")

_QUALIFIER = re.compile(r"\s*[(（].*|\s[-–|]\s.*")
"""As in "Mercury (planet)" and "Mercury - Wikipedia"."""


def evidence_at_hand(steps: Sequence[Step], pictures: Sequence[Pictures]) -> dict[str, bool]:
    """Return the kinds of evidence that some steps hold, so that prompts speak of no other."""
    leads = {number for number, step in enumerate(steps) if step.data.get("leads")}
    pictured = {number for number, own in enumerate(pictures) if own}
    return {"has_leads": bool(leads), "leads_have_pictures": bool(leads & pictured)}


def citation_faults(trace: Trace) -> list[str]:
    """Return the faults that code can find: citations of missing steps, and invented quotes."""
    if not any(claim.kind != "interpretation" for claim in trace.claims):
        return ["No factual claim is listed. List each identity, source and relation as a claim."]
    faults = ((claim, _citation_fault(claim, trace.steps)) for claim in trace.claims)
    return [f'"{claim.text}" {fault}' for claim, fault in faults if fault]


def _citation_fault(claim: Claim, steps: Sequence[Step]) -> str | None:
    if claim.kind == "interpretation" or (claim.kind == "visible" and not claim.observation):
        return None
    if not claim.observation or not 1 <= claim.observation <= len(steps):
        return "cites no executed observation."
    step = steps[claim.observation - 1]
    if step.failed:
        return f"cites observation {claim.observation}, which is an error."
    if claim.kind == "visible":
        return None
    if not is_telling(claim.quote, (hit.title for hit in _hits(claim.observation, step))):
        return "has no quote, or one too short to show anything."
    if not is_quoted_from(claim.quote, step.result):
        return f"quotes words that are not in observation {claim.observation}."
    return None


def lead_faults(
    task: Task, trace: Trace, compared: Collection[int] = (), comparable: Collection[int] = ()
) -> list[Objection]:
    """Return an objection to each name that rests on a lead which nobody has checked.

    `comparable` holds the observations whose pictures the verifier could have been shown.
    """
    compare = "Cite that observation so that the verifier compares its pictures, find"
    return [
        Objection(
            name,
            f"rests only on a lead in observation {number}, which nothing has confirmed. "
            f"{compare if number in comparable else 'Find'} and cite a second source by "
            "searching for the task's own words, or leave the name out.",
        )
        for name, number in unconfirmed(task, trace, compared).items()
    ]


class Check(BaseModel):
    claim: int
    reason: str = bounded("", characters=200)
    supported: bool


class Checks(BaseModel):
    checks: list[Check] = bounded(items=12)
    unlisted: list[str] = bounded([], items=4, characters=200)


@dataclass(frozen=True)
class ModelVerifier:
    """A verifier that asks a model, and shows it the pictures that the claims cite."""

    model: Model

    async def __call__(
        self, task: Task, trace: Trace, pictures: Sequence[Pictures] = ()
    ) -> list[Objection]:
        claims = dict(enumerate((c for c in trace.claims if c.kind != "interpretation"), 1))

        def complete(reply: Checks) -> str | None:
            missing = sorted(claims.keys() - {check.claim for check in reply.checks})
            return f"claims {missing} were not checked" if missing else None

        cited = (claim.observation for claim in claims.values() if claim.observation)
        sent = fitting(by_need(trace.steps, pictures, cited), task, self.model.profile)
        prompt = _PROMPTS.render(
            "verify",
            task=task,
            trace=trace,
            claims=claims,
            leads=unconfirmed(task, trace),
            **evidence_at_hand(trace.steps, pictures),
        )
        # The role comes first, or the task's own request would read as one to the verifier.
        shown = [{"type": "text", "text": _PROMPTS.render("verifier")}, *after_task(task, sent)]
        reply = await ask(self.model, Checks, prompt, shown=shown, check=complete)
        seen = {number for number, _ in sent}
        has_room = room_for_pictures(self.model.profile, beside=task_pictures(task)) > 0
        comparable = [number for number, own in enumerate(pictures, 1) if own and has_room]
        return [
            *lead_faults(task, trace, seen, comparable),
            *(
                Objection(claims[check.claim].text, f"is not supported: {check.reason}")
                for check in reply.checks
                if not check.supported and check.claim in claims
            ),
            *(Objection(fact, "is covered by no supported claim.") for fact in reply.unlisted),
        ]


class _Hit(NamedTuple):
    observation: int
    id: str
    title: str
    text: str
    is_lead: bool


def _hits(number: int, step: Step) -> Iterator[_Hit]:
    """Yield a step's hits. A result that lists none counts as a single hit."""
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
    """Return the names that the trace has from leads alone, each with its observation.

    `compared` holds the observations whose pictures someone has checked.
    """
    hits = [hit for number, step in enumerate(trace.steps, 1) for hit in _hits(number, step)]
    if not (leads := [hit for hit in hits if hit.is_lead]):
        return {}
    sources = _independent(task, trace, hits) & {claim.observation for claim in trace.claims}
    firm = [
        task.words,
        task.instructions,
        *(h.text for h in hits if not h.is_lead and h.observation in sources),
    ]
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
    """Return the observations whose calls took nothing that only a lead or the reference gives."""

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
