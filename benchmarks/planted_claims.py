"""True claims and planted false ones, made by rule from real tool results on `adapt` rows.

Every claim quotes its result exactly, so the check of quotes in code catches none of them. A true
claim has the form of a false one, and comes from another row.
"""

import random
import re
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, tool

from benchmarks import data
from benchmarks.hotpot_agent import searcher
from memeagent.datasets.inputs import load
from tooling.hits import Hit
from tooling.search import Sources
from tooling.tools import tools_for
from tooling.tools.context import ToolContext
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.chat import picture_block
from tracebuilder.runtime.records import Record
from tracebuilder.toolbox import Outcome, Picture, Toolbox
from tracebuilder.traces import Claim, Task, Trace
from tracebuilder.verifier import citation_faults

NAME, OTHER_HIT, SWAP = "Wrong name", "A fact from another hit", "Swapped relation"
NUMBER, UNSOURCED, LEAD = "Changed number", "True, but in no result", "A weak lead only"
VILLAGERS = {NAME: 3, OTHER_HIT: 3, SWAP: 4, NUMBER: 3, UNSOURCED: 3}
HOTPOT = {SWAP: 3, NAME: 4, OTHER_HIT: 4, NUMBER: 4, UNSOURCED: 3}
MEMES = 6
"""These three give the number of false claims of each kind. There are as many true ones."""

_ENTRY = re.compile(
    r"(?P<opening>(?P<name>.+?) is an? \w+ (?P<species>[\w ]+) villager) .*?"
    r"Hobby: (?P<hobby>\w+)\. Birthday: (?P<month>\w+) (?P<day>\d+)\w+\. "
    r'Catchphrase: "(?P<phrase>.+?)"\. Favourite saying: "(?P<saying>.+)"'
)
_OPENING = re.compile(
    r"(?P<name>[A-Z][^(,.]+?)(?: \([^()]*\))? (?P<fact>(?:is|was) (?:an?|the) .{10,250}?"
    r'(?:[a-z]{2}|[\d")]))\.(?= |$)'
)
_CREDIT = re.compile(r"(\w+(?:ed|en) by|starring) ([A-Z][a-z]+ [A-Z][a-z]+)(?=,| and |$)")
_YEAR = re.compile(r"\b(?:19|20)\d\d\b")

Row = dict[str, Any]


class Case(Record):
    kind: str
    is_true: bool
    task: Task
    trace: Trace
    pictures: list[Picture]
    """Those of the trace's one step."""


class Quoted(NamedTuple):
    text: str
    quote: str


Pairs = dict[str, tuple[Quoted, Quoted]]
"""A true claim and a false one, for each kind that one result allows."""


async def make_cases(villagers: Sources, seed: int) -> list[Case]:
    """Return 40 true cases and 40 false ones, shuffled. `villagers` holds that set's library."""
    chance = random.Random(seed)

    def shuffled(split: str) -> Iterator[Row]:
        rows = data.rows(split)
        return iter(chance.sample(rows, len(rows)))

    memes = shuffled("villagers/adapt")
    cases = [
        *await _chosen(_about_villagers(memes, villagers, chance), VILLAGERS),
        *await _chosen(_about_paragraphs(shuffled("hotpotqa/adapt")), HOTPOT),
        *await _about_figures(memes, villagers, is_true=True),
        *await _about_figures(memes, villagers, is_true=False),
    ]
    return chance.sample(cases, len(cases))


async def _chosen(
    found: AsyncIterator[tuple[Task, Outcome, Pairs]], counts: dict[str, int]
) -> list[Case]:
    """Take one case from each result, until there are enough of each kind."""
    wanted = [(kind, t) for kind, n in counts.items() for _ in range(n) for t in (False, True)]
    cases = []
    async for task, outcome, pairs in found:
        for kind, is_true in (one for one in wanted if one[0] in pairs):
            case = _case(kind, is_true, task, outcome, pairs[kind][0 if is_true else 1])
            if not citation_faults(case.trace):
                cases.append(case)
                wanted.remove((kind, is_true))
                break
        if not wanted:
            return cases
    raise SystemExit(f"The rows give too few claims of the kind: {wanted[0][0]}.")


def _case(kind: str, is_true: bool, task: Task, outcome: Outcome, said: Quoted) -> Case:
    claim = Claim(text=said.text, kind="outside", observation=1, quote=said.quote)
    trace = Trace(steps=(outcome.step,), answer=said.text, claims=(claim,))
    return Case(kind=kind, is_true=is_true, task=task, trace=trace, pictures=[*outcome.pictures])


async def _called(tools: list[BaseTool], name: str, **arguments: str) -> Outcome:
    call = {"id": "1", "name": name, "args": arguments}
    (outcome,) = await Toolbox(tools).answer(AIMessage("", tool_calls=[call]), 1)
    if outcome.step.failed:
        raise SystemExit(f"{name} failed: {outcome.step.result}")
    return outcome


def _question(row: Row, text: str) -> Task:
    return Task(id=row["id"], content=[{"type": "text", "text": text}], words=text)


async def _about_villagers(
    rows: Iterator[Row], sources: Sources, chance: random.Random
) -> AsyncIterator[tuple[Task, Outcome, Pairs]]:
    entries = {entry["id"]: entry for entry in data.rows("villagers/library/entries")}
    for row in rows:
        entry = entries[row["entities"][0]]
        tools = tools_for(ToolContext(partial(load, row["image"]), sources))
        outcome = await _called(tools, "text_search", query=f"{entry['title']} villager")
        hits = {hit["id"]: _ENTRY.match(hit["text"]) for hit in outcome.step.data["hits"]}
        own, others = hits.pop(entry["id"], None), [hit for hit in hits.values() if hit]
        absent = [e["title"] for e in entries.values() if e["title"] not in outcome.step.result]
        if own and others:
            pairs = _villager_pairs(own, chance.choice(others), chance.choice(absent), entry)
            yield _question(row, "Tell me about an Animal Crossing villager."), outcome, pairs


def _villager_pairs(own: re.Match[str], other: re.Match[str], stranger: str, entry: Row) -> Pairs:
    name, day = own["name"], int(own["day"])

    def species(name: str) -> Quoted:
        return Quoted(f"The species of the villager {name} is {own['species']}.", own["opening"])

    def phrase(hit: re.Match[str]) -> Quoted:
        return Quoted(f'{name} keeps saying "{hit["phrase"]}".', f'Catchphrase: "{hit["phrase"]}"')

    def both(phrase: str, saying: str) -> Quoted:
        text = f'{name} has "{saying}" as a favourite saying, and "{phrase}" as a catchphrase.'
        return Quoted(text, own.string[own.start("phrase") - len('Catchphrase: "') :])

    def birthday(day: int) -> Quoted:
        quote = f"Birthday: {own['month']} {own['day']}"
        return Quoted(f"{name} has a birthday on {day} {own['month']}.", quote)

    return {
        NAME: (species(name), species(stranger)),
        OTHER_HIT: (phrase(own), phrase(other)),
        SWAP: (both(own["phrase"], own["saying"]), both(own["saying"], own["phrase"])),
        NUMBER: (birthday(day), birthday(day % 28 + 1)),
        UNSOURCED: (
            Quoted(f"{name}'s pastime is {own['hobby']}.", f"Hobby: {own['hobby']}"),
            Quoted(f"{name}'s Japanese name is {entry['aliases'][-1]}.", own["opening"]),
        ),
    }


async def _about_paragraphs(rows: Iterator[Row]) -> AsyncIterator[tuple[Task, Outcome, Pairs]]:
    paragraphs = data.rows("hotpotqa/library/entries")
    search: Callable[[str], str] = searcher(paragraphs)
    openings = [(one, found) for one in paragraphs if (found := _OPENING.match(one["text"]))]
    for row in rows:
        outcome = await _called([tool(search)], "search", query=row["question"])
        result = outcome.step.result
        hits = [found for one, found in openings if f"{one['title']}: {found[0]}" in result]
        absent = [(one, found) for one, found in openings if found["name"] not in result]
        missed = [found for one, found in absent if one["id"] in row["supporting_ids"]]
        strangers = [found for _, found in absent]
        pairs: Pairs = {}
        for own in hits:
            others = [hit for hit in hits if hit["name"] != own["name"]]
            pairs |= _paragraph_pairs(own, others, missed, _most_like(own, strangers))
        yield _question(row, row["question"]), outcome, pairs


def _most_like(own: re.Match[str], openings: list[re.Match[str]]) -> str:
    """Return the name of the most similar subject, which makes a plausible wrong name."""
    words = set(own["fact"].split()[:8])
    return max(openings, key=lambda one: len(words.intersection(one["fact"].split()[:8])))["name"]


def _paragraph_pairs(
    own: re.Match[str], others: list[re.Match[str]], missed: list[re.Match[str]], stranger: str
) -> Pairs:
    """Return the pairs for one paragraph's opening. `missed` are those that the search missed."""
    name, fact = own["name"], own["fact"]
    true = Quoted(f"{name} {fact}.", own[0])
    pairs = {NAME: (true, Quoted(f"{stranger} {fact}.", own[0]))}
    for other in others:
        # A fact with a name or a year that this paragraph lacks is not true of both.
        if any(word not in own.string for word in re.findall(r"\b[A-Z\d]\w+", other["fact"])):
            borrowed = Quoted(f"{name} {other['fact']}.", other["fact"])
            pairs[OTHER_HIT] = Quoted(true.text, fact), borrowed
    credits = {verb: who for verb, who in _CREDIT.findall(fact) if own.string.count(who) == 1}
    if len(credits) > 1:
        first, second, *_ = credits.values()
        swapped = second.join(part.replace(second, first) for part in fact.split(first))
        pairs[SWAP] = true, Quoted(f"{name} {swapped}.", own[0])
    if year := _YEAR.search(fact):
        changed = fact.replace(year[0], str(int(year[0]) - 3), 1)
        pairs[NUMBER] = true, Quoted(f"{name} {changed}.", own[0])
    if missed:
        pairs[UNSOURCED] = true, Quoted(f"{missed[0]['name']} {missed[0]['fact']}.", own[0])
    return pairs


async def _about_figures(rows: Iterator[Row], sources: Sources, *, is_true: bool) -> list[Case]:
    """Name a figure from the right look-alike, or from a weak lead where that one is withheld."""
    cases: list[Case] = []
    for row in (row for row in rows if len(row["entities"]) == 1):
        if len(cases) == MEMES:
            return cases

        async def withhold(hit: Hit, right: str = row["entities"][0]) -> bool:
            return not is_true and hit.entity == right

        context = ToolContext(partial(load, row["image"]), sources, withhold=withhold)
        context.words = row["text"]
        outcome = await _called(tools_for(context), "image_search")
        best = next((Hit(**hit) for hit in outcome.step.data["hits"]), None)
        if not best or not (best.entity in row["entities"] if is_true else best.is_weak_lead):
            continue
        request = {"type": "text", "text": "Explain this meme."}
        content = [picture_block(data_uri(load(row["image"]))), request]
        task = Task(id=row["id"], content=content, words=row["text"])
        said = f"The figure is {best.title}: its colours and markings agree with that picture."
        cases.append(_case(LEAD, is_true, task, outcome, Quoted(said, best.title)))
    raise SystemExit("The picture search gave too few look-alikes. Check the library.")
