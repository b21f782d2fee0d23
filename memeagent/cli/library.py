"""`memeagent library`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import BAD_INPUT, FAILED, AsJson, command
from memeagent.cli.terminal import note, plain, print_json, progress_bars, say
from tracebuilder.runtime.errors import SetupError

if TYPE_CHECKING:
    from memeagent.settings import Settings
    from tooling.hits import Hit
    from tooling.library.filling import Workers

app = typer.Typer(help="Keep the pictures and notes that the agent searches.", no_args_is_help=True)
_OPTIONS = "library embedder upload_images offline"


@contextmanager
def _counting(stage: str) -> Iterator[Callable[[int], None]]:

    done = 0
    with progress_bars() as progress:

        def count(more: int) -> None:
            nonlocal done
            done += more
            progress(stage, done, None)

        yield count


@contextmanager
def _workers(settings: "Settings") -> Iterator["Workers"]:
    from memeagent.batch.cluster import open_cluster
    from tooling.library.filling import HERE, Workers

    if not settings.ray:
        yield HERE
        return
    with open_cluster(settings, slots=1, gpus=True) as cluster:
        yield Workers(cluster, cluster.workers)


@app.command()
@command(_OPTIONS, "column ray workers")
def add(
    settings: "Settings",
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Folders, files, hf://datasets/…, a table's or wiki's URL, memegen or imgflip.",
        ),
    ],
    entity_folders: Annotated[
        bool,
        typer.Option("--entity-folders", help="Each folder in SOURCE is one character or thing."),
    ] = False,
    no_entity_folders: Annotated[
        bool, typer.Option("--no-entity-folders", help="The folders in SOURCE only sort files.")
    ] = False,
    join: Annotated[
        bool, typer.Option("--join", help="Join entities to a wiki's pages of the same name.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add pictures, notes, tables, a wiki or a public template collection."""
    from memeagent.search import open_library
    from tooling.hub_datasets import Hub
    from tooling.library import add_sources, check_sources
    from tooling.library.addresses import downloaded

    if entity_folders and no_entity_folders:
        raise SetupError("Give either --entity-folders or --no-entity-folders.")
    with progress_bars() as progress:
        sources = [*downloaded(sources, Hub(settings.offline, progress), settings.column)]
    check_sources(sources, offline=settings.offline)
    with (
        _workers(settings) as workers,
        open_library(settings, create=True) as library,
        _counting("Entries") as count,
    ):
        report = add_sources(
            library,
            sources,
            offline=settings.offline,
            entity_folders=False if no_entity_folders else entity_folders or None,
            join=join,
            contact=settings.wiki_contact,
            columns=settings.column,
            progress=count,
            workers=workers,
        )
        size = len(library)
    for problem in report.problems:
        if report.failure:
            note(f"Error: {problem}", "red")
        else:
            note(f"Warning: {problem}", "yellow")
    if as_json:
        print_json(report.model_dump())
    else:
        say(
            f"Added {report.added}, updated {report.updated}, skipped {report.skipped}. "
            f"{settings.library_folder} has {size} entries."
        )
    if report.failure:
        raise typer.Exit(BAD_INPUT if report.failure == "input" else FAILED)


@app.command()
@command(_OPTIONS)
async def search(
    settings: "Settings",
    more: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", hidden=True)] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="FILE...", help="Pictures or folders to look up.")
    ] = None,
    text: Annotated[str | None, typer.Option(metavar="WORDS", help="Words to look up.")] = None,
    pictures: Annotated[
        bool, typer.Option("--pictures", help="With --text, find only entries with pictures.")
    ] = False,
    similar: Annotated[
        bool, typer.Option("--similar", help="With --image, find look-alikes as well as copies.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="Hits a query.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Search by picture or by words."""
    from memeagent.datasets.inputs import expand, name_of, read_picture
    from memeagent.search import open_library

    if bool(image) == (text is not None):
        raise SetupError("Give either --image FILE... or --text WORDS.")
    if similar and not image:
        raise SetupError("--similar compares pictures. Give --image FILE..., or leave it out.")
    with open_library(settings) as library:
        if text is not None:
            words = " ".join([text, *(more or ())])
            find = library.search_pictures_by_words if pictures else library.search_text
            return _print_hits(words, find(words, limit), as_json)
        readable = []
        for source in expand([*(image or ()), *(more or ())]):
            try:
                picture = await read_picture(source)
            except SetupError as error:
                note(f"Error: {error}", "red")
                if as_json:
                    print_json({"query": name_of(source), "error": str(error)})
                readable.append(False)
                continue
            hits = library.search_picture(picture, limit, similar=similar, fill=True)
            _print_hits(
                name_of(source), hits, as_json, "Nothing close." if similar else "No match."
            )
            readable.append(True)
    if all(readable):
        raise typer.Exit(0)
    raise typer.Exit(FAILED if any(readable) else BAD_INPUT)


def _print_hits(query: str, hits: list["Hit"], as_json: bool, nothing: str = "No match.") -> None:
    if as_json:
        fields = {"id", "title", "score", "region", "url", "text", "match", "confident", "entity"}
        return print_json({"query": query, "hits": [h.model_dump(include=fields) for h in hits]})
    say(query, "bold")
    for hit in hits:
        how = "looks like" if hit.match == "similar" else "matches"
        how = "is a weak lead for" if hit.is_weak_lead else how
        region = f" ({how} {hit.region})" if hit.region else ""
        say(f"{hit.score:.2f}  {hit.title} [{hit.id}]{region}", indent=2)
    return None if hits else say(nothing, indent=2)


@app.command("list")
@command("library")
def list_entries(settings: "Settings", as_json: AsJson = False) -> None:
    """List the entries."""
    from memeagent.search import open_library

    with open_library(settings) as library:
        for entry in library.entries():
            if as_json:
                print_json(entry.model_dump())
            else:
                print(
                    plain(
                        f"{entry.id}\t{'picture' if entry.has_picture else 'text'}\t{entry.title}"
                    )
                )


@app.command()
@command("library")
def remove(
    settings: "Settings",
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="As `library list` shows them.")
    ],
    as_json: AsJson = False,
) -> None:
    """Remove entries."""
    from memeagent.search import open_library

    with open_library(settings) as library:
        removed = library.remove(ids)
    if as_json:
        print_json({"removed": removed})
    else:
        say(f"Removed {len(removed)}.")
    if unknown := [id for id in ids if id not in removed]:
        raise SetupError(f"There is no entry {', '.join(unknown)}. `library list` shows the ids.")


@app.command()
@command("library")
def join(
    settings: "Settings",
    entity: Annotated[str, typer.Argument(metavar="ENTITY", help="The name to keep.")],
    others: Annotated[
        list[str], typer.Argument(metavar="OTHER...", help="As `library list --json` shows them.")
    ],
) -> None:
    """Make several entities one."""
    from memeagent.search import open_library

    with open_library(settings) as library:
        library.join([entity, *others])
    say(f"Joined {', '.join(others)} to {entity}.")


@app.command()
@command(_OPTIONS)
def reembed(settings: "Settings") -> None:
    """Compute the vectors again, with --embedder if one is named."""
    from memeagent.search import open_library

    with open_library(settings) as library, _counting("Vectors") as count:
        library.reembed(settings.embedder, count)
        embedder = library.embedder
    say(f"{settings.library_folder} now uses {embedder}.")


@app.command()
@command("library")
def index(settings: "Settings") -> None:
    """Restore a large library's index files. Adding and removing keep them up to date."""
    from memeagent.search import open_library

    with open_library(settings) as library:
        library.update_index()
    say(f"The index of {settings.library_folder} is up to date.")
