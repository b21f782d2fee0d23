"""How many planted false claims the verifier rejects, and how many true ones.

The cases and the replies are kept in --out, so an interrupted run resumes. A key goes in
MEMEAGENT_VERIFIER_API_KEY. Twelve cases compare pictures, so the model should have vision.
"""

import argparse
import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks import data
from benchmarks.planted_claims import Case, make_cases
from guides.run.folder import digest, open_run
from memeagent.learning.domain import meme_domain
from memeagent.models.roles import Roles
from memeagent.settings import load_settings
from tooling.library import Library, add_sources
from tooling.search import Sources
from tracebuilder.runtime.concurrency import gather
from tracebuilder.runtime.errors import CallFailed, Error
from tracebuilder.runtime.files import write_atomically
from tracebuilder.runtime.journal import scope
from tracebuilder.runtime.meter import Meter
from tracebuilder.verifier import ModelVerifier, Objection

CASES = TypeAdapter(list[Case])
Outcome = list[Objection] | CallFailed
"""The objections to one case, or why it could not be checked."""


async def cases_for(given: argparse.Namespace) -> list[Case]:
    if not (path := given.out / f"cases-{given.seed}.json").exists():
        entries = data.folder() / "villagers" / "library" / "entries.jsonl"
        library = Library(given.library or given.out / "library", create=not given.library)
        if not given.library:
            await asyncio.to_thread(add_sources, library, [str(entries)])
        async with aclosing(Sources(library)) as sources:
            write_atomically(path, CASES.dump_json(await make_cases(sources, given.seed)).decode())
    return CASES.validate_json(path.read_bytes())


async def check(given: argparse.Namespace, cases: Sequence[Case]) -> list[Outcome]:
    settings = load_settings(
        verifier_base_url=given.base_url,
        verifier_model=given.model,
        concurrency=given.concurrency,
        timeout=3600,
    )
    meter, roles = Meter(concurrency=given.concurrency), Roles(settings)

    async def one(number: int, case: Case) -> Outcome:
        task = case.task
        if task.has_pictures:
            task = task.model_copy(update={"domain": meme_domain(searches_panels=True)})
        verifier = ModelVerifier(meter.model("verifier", await roles.model("verifier", 0)))
        with scope(f"case {number}", example=str(number)):
            try:
                return await verifier(task, case.trace, [case.pictures])
            except CallFailed as error:
                return error

    async with roles:
        facts = {"model": (await roles.model("verifier", 0)).model_name}
        with open_run(given.out / digest(facts), facts) as journal, meter.recording(journal):
            return await roles.repeating_refused(
                lambda: gather(one(number, case) for number, case in enumerate(cases))
            )


def report(cases: Sequence[Case], outcomes: Sequence[Outcome], *, verbose: bool) -> None:
    checked = [(c, o) for c, o in zip(cases, outcomes, strict=True) if isinstance(o, list)]

    def rate(kind: str | None, *, is_true: bool) -> str:
        some = [bool(o) for c, o in checked if c.is_true == is_true and kind in (None, c.kind)]
        return f"{sum(some)} of {len(some)} ({sum(some) / len(some):.0%})" if some else "none"

    print("| Kind | False claims rejected | True claims of that form rejected |\n|---|--:|--:|")
    for kind in [*sorted({case.kind for case in cases}), None]:
        print(f"| {kind or 'All'} | {rate(kind, is_true=False)} | {rate(kind, is_true=True)} |")
    if failures := [one for one in outcomes if isinstance(one, CallFailed)]:
        print(f"{len(failures)} could not be checked, and are left out. The first: {failures[0]}")
    for case, objections in checked if verbose else ():
        if case.is_true == bool(objections):
            print(f"{case.kind}, {'rejected' if objections else 'passed'}: {case.trace.answer}")
            print(*(f"  {objection}\n" for objection in objections), sep="", end="")


async def run(given: argparse.Namespace) -> None:
    cases = await cases_for(given)
    report(cases, await check(given, cases), verbose=given.verbose)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("--model", help="by default the server's only one")
    parser.add_argument("--library", type=Path, help="one of `villagers`; by default it is built")
    parser.add_argument("--out", type=Path, default=Path("out/verifier"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--verbose", action="store_true", help="print the mistakes")
    try:
        asyncio.run(run(parser.parse_args(arguments)))
    except Error as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
