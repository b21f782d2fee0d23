"""`memeagent evidence`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from memeagent.cli.options import AsJson, command
from memeagent.cli.terminal import note, print_json, print_table, progress_bars, say
from tracebuilder.runtime.errors import SetupError

if TYPE_CHECKING:
    from memeagent.evidence.cases import Evidence

app = typer.Typer(help="Grade sentences as evidence for a meme.", no_args_is_help=True)

Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="JSONL or CSV with graded sentences, or with background."),
]
RankerFolder = Annotated[
    Path | None,
    typer.Option("--ranker", metavar="DIR", help="What train wrote. Without it, no training."),
]

_PROBLEMS_SHOWN = 10
_FILE_NAME = re.compile(r"\S+\.(?i:txt|md|csv|jsonl?|pdf|docx?|html?)|(?:~|\.{0,2})/\S+")


@app.command()
@command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the ranker.")],
    validation: Annotated[
        Path | None, typer.Option(metavar="DATA", help="For tuning. By default a fifth of DATA.")
    ] = None,
    fusion: Annotated[
        Literal["early", "intermediate", "late"],
        typer.Option(help="Join the features, sum them, or weigh two predictions."),
    ] = "late",
    text_model: Annotated[
        str, typer.Option(metavar="NAME", help="sentence, mbert, xlm-r, a hub id or a folder.")
    ] = "sentence",
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="Optuna's trials.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Train a ranker on frozen text and picture features."""
    from memeagent.evidence import storage, training

    storage.check_destination(out)
    learnt, held = _read(data), _read(validation) if validation else None
    with progress_bars() as progress:
        ranker, scores = training.train(
            learnt, held, fusion=fusion, text_model=text_model, trials=trials, progress=progress
        )
    storage.save_ranker(ranker, out)
    if as_json:
        print_json(
            {
                "ranker": str(out),
                "text_model": ranker.text_model,
                "picture_model": ranker.picture_model,
                "grades": ranker.grades,
                "derived": ranker.derived,
                "design": ranker.network.design.model_dump(),
                "validation": scores,
            }
        )
    else:
        say(f"Saved a ranker with {fusion} fusion in {out}. On the memes that it was tuned on:")
        _print_scores(scores, (held or learnt).derived)


@app.command("eval")
@command()
def evaluate(data: Data, folder: RankerFolder = None, as_json: AsJson = False) -> None:
    """Score a ranker's grades against the data's."""
    from memeagent.evidence.rankers import score
    from memeagent.evidence.storage import load_ranker

    ranker, evidence = load_ranker(folder), _read(data)
    pairs = evidence.pairs()
    with progress_bars() as progress:
        scores = score(pairs, ranker.rank_cases(pairs, progress), ranker.grades)
    if as_json:
        print_json(scores | {"derived": evidence.derived, "skipped": len(evidence.problems)})
    else:
        _print_scores(scores, evidence.derived)


@app.command()
@command()
async def rank(
    image: Annotated[str, typer.Argument(metavar="IMAGE", help="A file, a URL or -.")],
    context: Annotated[
        str, typer.Option(metavar="FILE|TEXT", help="The passage, or a text file that holds it.")
    ],
    text: Annotated[
        str | None, typer.Option(metavar="WORDS", help="The meme's words. By default from OCR.")
    ] = None,
    folder: RankerFolder = None,
    as_json: AsJson = False,
) -> None:
    """List a passage's sentences, the best evidence first."""
    from memeagent.datasets.inputs import read_picture
    from memeagent.evidence.storage import load_ranker
    from tooling.vision.ocr import read_words

    ranker, sentences = load_ranker(folder), _sentences(context)
    picture = await read_picture(image)
    if text is None:
        text = read_words(picture)
        note(f"Words read from the picture: {' '.join(text.split()) or 'none'}")
    if not text.strip():
        note("Warning: without the meme's words the order means little. Give --text.", "yellow")
    ranked = ranker.rank(picture, text, sentences)
    for index in sorted(range(len(ranked)), key=lambda index: -ranked[index].score):
        (score, grade), sentence = ranked[index], sentences[index]
        if as_json:
            print_json(
                {"index": index, "sentence": sentence, "grade": grade, "score": round(score, 4)}
            )
        else:
            say(f"{grade}  {score:.2f}  {sentence}", "" if grade else "dim")


def _sentences(context: str) -> list[str]:
    from tooling.sentences import split_sentences
    from tooling.tables import read_text

    # Unlike `Path`, `os.path` never raises on a passage that is too long to be a file's name.
    if context and os.path.exists(name := os.path.expanduser(context)):  # noqa: PTH110, PTH111
        context = read_text(Path(name))
    elif _FILE_NAME.fullmatch(context):
        raise SetupError(
            f"{context} was not found. Give --context a text file, or the text itself."
        )
    # A command line can carry bytes that are no characters, and could not be printed.
    if sentences := split_sentences(context.encode("utf-8", "replace").decode("utf-8")):
        return sentences
    raise SetupError("--context holds no sentence. Give a passage, or a text file that holds one.")


def _read(path: Path) -> "Evidence":
    from memeagent.datasets.fields import KNOWN
    from memeagent.evidence.reader import read_evidence
    from memeagent.settings import load_settings
    from tooling.hub_datasets import Hub

    with progress_bars() as progress:
        table = Hub(load_settings().offline, progress).local(path, KNOWN)
    evidence = read_evidence(table)
    for problem in evidence.problems[:_PROBLEMS_SHOWN]:
        note(f"Warning: {problem}", "yellow")
    if evidence.problems:
        note(f"Rows left out of {path}: {len(evidence.problems)}.", "yellow")
    if evidence.derived:
        note(
            f"The labels of {path} are derived: a meme's own background counts as relevant, "
            "and another meme's as not."
        )
    return evidence


def _print_scores(scores: dict[str, Any], derived: bool) -> None:
    labels = "derived labels" if derived else f"{len(scores['confusion'])} grades"
    say(f"Memes: {scores['memes']}. Sentences: {scores['n']}, with {labels}.")
    rows = [
        (name, f"{scores[key]:.3f}", "{:.3f} to {:.3f}".format(*scores["interval"][key]))
        for name, key in (("Accuracy", "accuracy"), ("Macro-F1", "macro_f1"))
    ]
    print_table(("", "Score", "95% interval"), rows)
