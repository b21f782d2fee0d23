"""Models that turn pictures and sentences into vectors. Each loads on first use."""

from pathlib import Path

from tooling.accounts import Accounts
from tooling.embedders import clip, dinov2, jina
from tooling.embedders.base import NEEDS, PictureEmbedder
from tooling.embedders.sentences import SentenceEncoder
from tooling.hub import require
from tracebuilder.runtime.errors import SetupError

EMBEDDERS: tuple[type[PictureEmbedder], ...] = (
    dinov2.Dinov2,
    clip.OpenClip,
    jina.Jina,
)
DEFAULT_EMBEDDER = "dinov2"

_local: dict[str, PictureEmbedder] = {}
_sentences = SentenceEncoder()


def family_of(name: str) -> type[PictureEmbedder]:
    families = {family.service: family for family in EMBEDDERS}
    if family := families.get(name.strip().partition(":")[0].lower().replace("-", "_")):
        return family
    raise SetupError(
        f"There is no embedder '{name}'. Choose from {', '.join(families)}, "
        "each with an optional ':MODEL'."
    )


def full_name(name: str) -> str:
    """Return the one spelling, `family:model`, under which a library records an embedder."""
    family, model = family_of(name), name.strip().partition(":")[2].removeprefix("hf-hub:")
    if model and not family.default_url and (folder := Path(model).expanduser()).is_dir():
        model = str(folder.resolve())
    return f"{family.service}:{model or family.default_model}"


def picture_embedder(
    name: str, *, accounts: Accounts | None = None, upload_images: bool = False
) -> PictureEmbedder:
    """Return the embedder of that name.

    Raises:
        SetupError: The name is unknown, or an extra, a key or the user's consent is missing.
    """
    family, name = family_of(name), full_name(name)
    if not family.default_url:
        require(family.extra[0], f"The {family.service} embedder", *family.extra[1:])
        return _local.setdefault(name, family(name.partition(":")[2], {}))
    if not upload_images:
        raise SetupError(
            f"The {family.service} embedder sends pictures to its servers. "
            "Allow that with --upload-images, and without --offline."
        )
    return family(name.partition(":")[2], accounts or {})


def sentence_encoder() -> SentenceEncoder:
    """Return the process's one encoder. Raises `SetupError` without the `local` extra."""
    require("local", "Comparing text by meaning", *NEEDS)
    return _sentences
