"""The options that commands share, and the exit codes."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from memeagent.settings import Settings

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Data = Annotated[
    Path, typer.Argument(help="JSONL, JSON or CSV, or a folder of pictures with a .txt each.")
]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N memes.")]
Task = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Detect hatefulness, misogyny, offensiveness, sarcasm, harmfulness or humour.",
    ),
]
Policy = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="What to detect, in your own words or in a text file."),
]

_PRICE = "For a million prompt and completion tokens, such as 1.25/10."
_SHARED: dict[str, tuple[Any, str | None, str]] = {
    "model": (str, "NAME", "The agent: a name at --base-url, or local:<hub id or folder>."),
    "base_url": (str, "URL", "An OpenAI-compatible endpoint, such as http://localhost:8000/v1."),
    "judge_model": (str, "NAME", "A model, keys for the rows' own keys, or similarity."),
    "judge_base_url": (str, "URL", "The judge's endpoint, if not the agent's."),
    "verifier_model": (str, "NAME", "Checks claims against evidence. By default the judge."),
    "verifier_base_url": (str, "URL", "The verifier's endpoint, if not the judge's."),
    "curator_model": (str, "NAME", "Edits the guides. By default the judge."),
    "curator_base_url": (str, "URL", "The curator's endpoint, if not the judge's."),
    "builder_model": (str, "NAME", "Builds traces where all rollouts fail. By default the agent."),
    "builder_base_url": (str, "URL", "The builder's endpoint, if not the agent's."),
    "price": (str, "IN/OUT", f"The agent's price. {_PRICE}"),
    "judge_price": (str, "IN/OUT", "The judge's price."),
    "verifier_price": (str, "IN/OUT", "The verifier's price."),
    "curator_price": (str, "IN/OUT", "The curator's price."),
    "builder_price": (str, "IN/OUT", "The builder's price."),
    "text_only": (bool, None, "The agent takes no pictures: tell it the words and panels."),
    "guides": (Path, "DIR", "A guides folder, in place of the starting guides."),
    "lang": (str, "LANG", "The answer's language, such as zh or German."),
    "library": (Path, "DIR", "A library, in place of the one in your data folder."),
    "embedder": (str, "NAME", "For picture vectors: dinov2, open_clip or jina."),
    "ranker": (Path, "DIR", "For qrc: rerank passages with what evidence train wrote."),
    "top_k": (int, "N", "For rag: the most snippets to use. 5 by default."),
    "web": (list[str], "PROVIDER", "Search the web with tavily, serpapi or ddgs. Repeatable."),
    "upload_images": (bool, None, "Let pictures go to Google Lens or Jina."),
    "offline": (bool, None, "No web search and no uploads."),
    "concurrency": (int, "N", "Model calls at once: 8 by default, 1 for the embedded model."),
    "ray": (str, "ADDRESS", "Run on a Ray cluster: auto, or its head's HOST:PORT."),
    "workers": (int, "N", "With --ray. By default one for each GPU, or for every four cores."),
    "timeout": (float, "SECONDS", "How long to wait for one reply. 300 by default."),
    "max_reply_tokens": (int, "N", "The longest reply that a model may give."),
}

SEARCH = ("library", "web", "upload_images", "offline")
AGENT = (
    "model",
    "base_url",
    "text_only",
    "guides",
    "lang",
    *SEARCH,
    "concurrency",
    "timeout",
    "max_reply_tokens",
)
CLUSTER = ("ray", "workers")
RETRIEVAL = ("top_k", "ranker")
TEACHERS = tuple(
    f"{r}_{s}" for r in ("judge", "verifier", "curator", "builder") for s in ("model", "base_url")
)
PRICES = ("price", "judge_price", "verifier_price", "curator_price", "builder_price")


def command(*shared: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these shared options, merged into its `settings`, and plain error messages."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        own = inspect.signature(function).parameters

        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in shared}
            _guarded(
                lambda: function(**arguments, **({"settings": _load(given)} if shared else {}))
            )

        parameters = [p for name, p in own.items() if name != "settings"] + [*map(_option, shared)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _option(name: str) -> inspect.Parameter:
    kind, metavar, help = _SHARED[name]
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=help)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _load(given: dict[str, Any]) -> "Settings":
    from memeagent.cli.terminal import show_notices
    from memeagent.settings import load_settings

    show_notices()
    return load_settings(**{n: v for n, v in given.items() if v is not False and v != []})


def _guarded(run: Callable[[], None]) -> None:
    from tooling.errors import BadInput, ModelUnavailable, SearchError
    from tracebuilder.errors import CallFailed, SetupError, Stop

    try:
        return run()
    except (SetupError, BadInput) as error:
        message, code = f"Error: {error}", BAD_INPUT
    except (Stop, CallFailed, ModelUnavailable, SearchError) as error:
        message, code = f"Error: {error}", FAILED
    except KeyboardInterrupt:
        message, code = "Interrupted.", INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(FAILED) from None
    except OSError as error:
        message, code = f"Error: {error}. Check the path, its access and the free space.", FAILED
    from memeagent.cli.terminal import note

    note(message, "red")
    raise typer.Exit(code)
