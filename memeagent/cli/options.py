"""The flags, and the exit codes.

A flag has no default here. It is passed on by name if it is given, as a keyword or a setting.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from memeagent.cli.terminal import note, show_notices
from tracebuilder.runtime.errors import Error, SetupError
from tracebuilder.runtime.files import saving

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Data = Annotated[
    Path,
    typer.Argument(help="A table (JSONL, JSON, CSV, Excel, Parquet), a folder, or hf://datasets/…"),
]
Images = Annotated[
    list[str],
    typer.Argument(
        metavar="IMAGE...",
        help="Files, folders, URLs, - for stdin, or a table with image and context.",
    ),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also write a .jsonl or .csv file. Run again to resume it."),
]

_PRICE = "For a million prompt and completion tokens, such as 1.25/10."
_TASKS = "hatefulness, misogyny, offensiveness, sarcasm, harmfulness or humour"
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "task": (str, "NAME", f"Detect {_TASKS}."),
    "policy": (str, "TEXT", "What to detect, in your own words or in a text file."),
    "context": (str, "TEXT", "The text of the post around the meme."),
    "question": (str, "TEXT", "What you want to know about the meme."),
    "record_prompt": (bool, None, "Write your policy or system prompt into guides.json."),
    "patterns": (Path, "DIR", "For patmd: what patterns build wrote."),
    "pool": (Path, "DATA", "For mind: a folder or data set of memes."),
    "column": (list[str], "ROLE=NAME", "Which column holds the image, label, text or the like."),
    "limit": (int, "N", "Only the first N examples."),
    "validation": (Path, "DATA", "By default 30% of DATA is held out."),
    "test": (
        str,
        "DATA",
        "Other data, or a share such as 30%, to score before and after learning.",
    ),
    "keep_facts": (
        bool,
        None,
        "Rules may hold the names and facts of a business, though never a person's details or "
        "a secret.",
    ),
    "preset": (Literal["paper"], None, "The published settings, with our additions off."),
    "effort": (Literal["light", "medium", "heavy"], None, "How much to spend. medium by default."),
    "epochs": (int, "N", "Whole passes over the data, past the effort's limit on rollouts."),
    "group_size": (int, "N", "Rollouts of each example. By default the effort decides."),
    "batch_size": (int, "N", "Groups for each edit. 10 by default."),
    "pass_mark": (
        float,
        "POINTS",
        "10 of 15 by default, or 0.66 of 1 for learn. Unused with keys.",
    ),
    "max_rounds": (int, "N", "Rounds of tool calls before the agent must answer. 5 by default."),
    "no_search_first": (bool, None, "Do not search the library before the first model call."),
    "no_early_stop": (bool, None, "Finish a group after a rollout has passed."),
    "no_tracebuilder": (bool, None, "Ablation: build no traces."),
    "no_tool_guides": (bool, None, "Ablation: only the shared guide."),
    "max_calls": (int, "N", "A hard cap on model requests, over all roles."),
    "max_tokens": (int, "N", "A cap on tokens, over all roles."),
    "max_cost": (float, "AMOUNT", "A cap on money, given prices."),
    "dry_run": (bool, None, "Only estimate the spending."),
    "fresh": (bool, None, "Put an earlier run aside rather than resume it."),
    "against": (str, "DIR", "Other guides, or start, for a paired difference."),
    "demonstrations": (Path, "DIR", "What adapt --method icl wrote."),
    "model": (str, "NAME", "The agent: a name at --base-url, or local:<hub id or folder>."),
    "base_url": (str, "URL", "An OpenAI-compatible endpoint, such as http://localhost:8000/v1."),
    "extra_body": (str, "JSON", "More fields for the agent's requests."),
    "judge_model": (str, "NAME", "A model, keys for the rows' own keys, or similarity."),
    "judge_base_url": (str, "URL", "The judge's endpoint, if not the agent's."),
    "verifier_model": (str, "NAME", "Checks claims against evidence. By default the judge."),
    "verifier_base_url": (str, "URL", "The verifier's endpoint, if not the judge's."),
    "curator_model": (str, "NAME", "Edits the guides. By default the judge, or else the model."),
    "curator_base_url": (str, "URL", "The curator's endpoint, if not the judge's."),
    "builder_model": (str, "NAME", "Builds traces where all rollouts fail. By default the agent."),
    "builder_base_url": (str, "URL", "The builder's endpoint, if not the agent's."),
    "price": (str, "IN/OUT", f"The agent's price. {_PRICE}"),
    "judge_price": (str, "IN/OUT", "The judge's price."),
    "verifier_price": (str, "IN/OUT", "The verifier's price."),
    "curator_price": (str, "IN/OUT", "The curator's price."),
    "builder_price": (str, "IN/OUT", "The builder's price."),
    "text_only": (bool, None, "The agent takes no pictures: tell it the words and panels."),
    "guides": (Path, "DIR", "A guides folder, in place of any starting guides."),
    "lang": (str, "LANG", "The answer's language, such as zh or German."),
    "library": (Path, "DIR", "A library, in place of the one in your data folder."),
    "embedder": (str, "NAME", "For picture vectors, such as dinov2, open_clip or jina."),
    "ranker": (Path, "DIR", "For qrc: rerank passages with what evidence train wrote."),
    "top_k": (int, "N", "For rag: the most snippets to use. 5 by default."),
    "web": (
        list[str],
        "PROVIDER",
        "wikipedia, a wiki's URL, anime, tavily, serpapi or ddgs. Repeatable.",
    ),
    "upload_images": (bool, None, "Let pictures go to Google Lens, --web anime or Jina."),
    "offline": (bool, None, "No web search, no uploads, and no download of data."),
    "concurrency": (int, "N", "Model calls at once: 8, or 1 for Ollama and the embedded model."),
    "device": (str, "NAME", "Where models of our own run: auto, cpu, mps, cuda or cuda:N."),
    "ray": (str, "ADDRESS", "Run on a Ray cluster: auto, or its head's HOST:PORT."),
    "workers": (int, "N", "With --ray. By default one for each GPU, or for every four cores."),
    "timeout": (float, "SECONDS", "The longest silence from a server. 300 by default."),
    "max_reply_tokens": (int, "N", "The longest reply that a model may give."),
}

AGENT = (
    "model base_url extra_body text_only guides lang library web upload_images offline "
    "max_rounds no_search_first"
)
LEARNING = (
    "test effort preset limit epochs group_size batch_size pass_mark max_rounds no_early_stop "
    "no_tracebuilder no_tool_guides max_calls max_tokens max_cost dry_run fresh"
)
CALLS = "concurrency device timeout max_reply_tokens"
TEACHERS = " ".join(f"{r}_model {r}_base_url" for r in ("judge", "verifier", "curator", "builder"))


def command(*groups: str) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    """Give a command these flags, and plain error messages. It may return an exit code.

    A flag goes to its parameter of that name, or to its `**keywords`, or into its `settings`.
    """
    flags = list(dict.fromkeys(" ".join(groups).split()))

    def decorate(function: Callable[..., Any]) -> Callable[..., None]:
        own = inspect.signature(function).parameters

        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            for name in flags:
                if (
                    (value := arguments.pop(name)) is not None
                    and value is not False
                    and value != []
                ):
                    arguments |= {name[3:]: False} if name.startswith("no_") else {name: value}
            raise typer.Exit(_guarded(lambda: _call(function, arguments)))

        made_here = ("settings", "keywords", *flags)
        parameters = [p for p in own.values() if p.name not in made_here] + [*map(_flag, flags)]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(name: str) -> inspect.Parameter:
    kind, metavar, help = _FLAGS[name]
    least = {int: 1, float: 0}.get(kind)
    option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=help, min=least)
    typed: Any = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=typed)


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    show_notices()
    if "settings" in (own := inspect.signature(function).parameters):
        from memeagent.settings import load_settings

        given = {name: arguments.pop(name) for name in arguments.keys() - own.keys()}
        arguments["settings"] = load_settings(**given)
    if not inspect.iscoroutinefunction(function):
        return function(**arguments)
    import asyncio

    return asyncio.run(function(**arguments))


def _guarded(run: Callable[[], int | None]) -> int:
    try:
        with saving("the output or a temporary file"):
            return run() or 0
    except Error as error:
        message, code = f"Error: {error}", BAD_INPUT if isinstance(error, SetupError) else FAILED
    except KeyboardInterrupt:
        message, code = "Interrupted.", INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        message, code = f"Error: {error}. Check the path and its access.", FAILED
    note(message, "red")
    return code
