"""`explain` and `adapt` for Python programs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from guides.harness import Progress
from guides.learning import Learned
from guides.options import PAPER, Method, Options
from guides.text import Guides
from memeagent import adaptation
from memeagent.answers import Explanation
from memeagent.explainer import open_explainer
from memeagent.explaining import explain_picture
from memeagent.inputs import PictureLike, name_of, read_picture
from memeagent.methods.explaining import method_named
from memeagent.settings import load_settings
from tooling.errors import BadInput, ModelUnavailable
from tracebuilder.budget import Caps
from tracebuilder.concurrency import blocking
from tracebuilder.errors import RoleFailed, SetupError
from tracebuilder.records import checked

PathLike = str | os.PathLike[str]


@contextmanager
def public_errors() -> Iterator[None]:
    """Callers see one family of errors, whichever package raised."""
    try:
        yield
    except BadInput as error:
        raise SetupError(str(error)) from None
    except ModelUnavailable as error:
        raise RoleFailed(str(error)) from error


async def aexplain(
    image: PictureLike,
    *,
    guides: Guides | PathLike | None = None,
    method: str = "agent",
    **settings: Any,
) -> Explanation:
    """Explain a meme given as a path, a URL, bytes or a Pillow image.

    `settings` are those of the command line, such as `base_url`, `library` and `lang`.

    Raises:
        SetupError: The picture or a setting cannot be used.
        CallFailed: The model gave no usable answer to this meme.
        RoleFailed: The model cannot answer at all.
    """
    if not isinstance(image, str | os.PathLike | bytes | Image.Image):
        kind = type(image).__name__
        raise SetupError(f"image is a {kind}. Give a path, a URL, bytes or a Pillow image.")
    with public_errors():
        method_named(method)
        loaded = load_settings(**settings)
        picture = await read_picture(image)
        given = guides if guides is None or isinstance(guides, Guides) else Path(guides)
        async with open_explainer(loaded, given) as explainer:
            return await explain_picture(explainer, name_of(image), picture, method=method)


async def aadapt(
    data: PathLike,
    out: PathLike,
    *,
    validation: PathLike | None = None,
    method: Method = "mememind",
    preset: Literal["paper"] | None = None,
    epochs: int = 3,
    group_size: int = 8,
    pass_mark: float = 10,
    early_stop: bool = True,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    fresh: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Learned:
    """Learn guides from memes with reference explanations, as `memeagent adapt` does.

    Calling it again resumes the run. `progress` is told a stage, how much is done, and its size.

    Raises:
        SetupError: The data or a setting cannot be used. Nothing was spent.
        RoleFailed: A model stopped serving. `out` holds the best guides so far.
    """
    if preset not in (None, "paper"):
        raise SetupError(f"There is no preset {preset!r}. The only one is 'paper'.")
    if not 0 <= pass_mark <= 15:
        raise SetupError("pass_mark must be from 0 to 15, the judge's full marks.")
    options = checked(
        Options,
        method=method,
        epochs=epochs,
        group_size=group_size,
        pass_mark=pass_mark,
        early_stop=early_stop,
    )
    request = adaptation.Request(
        Path(data).expanduser(),
        Path(out).expanduser(),
        Path(validation).expanduser() if validation else None,
        options.model_copy(update=PAPER if preset else {}),
        checked(Caps, calls=max_calls, tokens=max_tokens, cost=max_cost),
        fresh,
    )
    with public_errors():
        return await adaptation.adapt(load_settings(**settings), request, progress)


explain = blocking(aexplain)
adapt = blocking(aadapt)
