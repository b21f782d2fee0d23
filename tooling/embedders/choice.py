"""From the name that a user gives to a picture embedder."""

import threading
from pathlib import Path

from tooling.embedders import clip, dinov2, jina
from tooling.embedders.base import PictureEmbedder
from tooling.errors import BadInput, require

DEFAULT_EMBEDDER = "dinov2"

_DEFAULT_MODELS = {
    "dinov2": dinov2.DEFAULT_MODEL,
    "open_clip": clip.DEFAULT_MODEL,
    "jina": jina.DEFAULT_MODEL,
}
_local: dict[str, PictureEmbedder] = {}
_lock = threading.Lock()


def full_name(name: str) -> str:
    """The one spelling, `family:model`, under which a library records an embedder."""
    family, _, model = name.strip().partition(":")
    family = family.lower().replace("-", "_")
    if family not in _DEFAULT_MODELS:
        raise BadInput(
            f"There is no embedder '{name}'. Choose dinov2, open_clip or jina, "
            "each with an optional ':MODEL'."
        )
    model = model.removeprefix("hf-hub:")
    if model and family != "jina" and (folder := Path(model).expanduser()).is_dir():
        model = str(folder.resolve())
    return f"{family}:{model or _DEFAULT_MODELS[family]}"


def picture_embedder(
    name: str,
    *,
    jina_key: str | None = None,
    jina_url: str = jina.JINA_URL,
    upload_images: bool = False,
) -> PictureEmbedder:
    """The embedder of that name. Nothing is loaded or sent until it is used.

    Raises:
        BadInput: The name is unknown, or an extra, a key or the user's consent is missing.
    """
    name = full_name(name)
    family, _, model = name.partition(":")
    if family == "jina":
        if not upload_images:
            raise BadInput(
                "The jina embedder sends pictures to Jina's servers. "
                "Allow that with --upload-images, and without --offline."
            )
        if not jina_key or not jina_key.strip():
            raise BadInput("The jina embedder needs a key. Set JINA_API_KEY.")
        return jina.Jina(model, jina_key, jina_url)
    if family == "dinov2":
        require("local", "The dinov2 embedder", "torch", "transformers")
    else:
        require("clip", "The open_clip embedder", "torch", "transformers", "open_clip")
    with _lock:
        if name not in _local:
            _local[name] = dinov2.Dinov2(model) if family == "dinov2" else clip.OpenClip(model)
        return _local[name]
