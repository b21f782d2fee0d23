"""open_clip's models, which also find pictures from words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image

from tooling.accounts import Accounts
from tooling.embedders.base import PictureEmbedder, TorchModel, Vectors, in_batches
from tooling.hub import best_device, fetch_model, quiet_transformers


class _Parts(NamedTuple):
    model: Any
    prepare: Any
    tokenize: Any


class OpenClip(PictureEmbedder):
    service = "open_clip"
    default_model = "timm/ViT-B-16-SigLIP-i18n-256"
    extra = ("clip", "torch", "transformers", "open_clip")

    def __init__(self, model: str, accounts: Accounts) -> None:
        super().__init__(model, accounts)
        self._parts = TorchModel(self.name, lambda: _load(model))

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        return in_batches(pictures, 8, self._embed_pictures)

    def embed_words(self, texts: Sequence[str]) -> Vectors:
        return in_batches(texts, 32, self._embed_words)

    def _embed_pictures(self, pictures: Sequence[Image.Image]) -> Any:
        import torch

        with self._parts.use() as parts:
            pixels = torch.stack([parts.prepare(picture.convert("RGB")) for picture in pictures])
            return parts.model.encode_image(pixels.to(best_device())).cpu().numpy()

    def _embed_words(self, texts: Sequence[str]) -> Any:
        with self._parts.use() as parts:
            tokens = parts.tokenize(list(texts))
            return parts.model.encode_text(tokens.to(best_device())).cpu().numpy()


def _load(name: str) -> _Parts:
    import open_clip

    quiet_transformers()
    source = f"local-dir:{fetch_model(name)}"
    # Unlike `create_model`, this refuses a folder without weights.
    model, prepare = open_clip.create_model_from_pretrained(
        source, device=best_device(), image_resize_mode="squash"
    )
    return _Parts(model.eval(), prepare, open_clip.get_tokenizer(source))
