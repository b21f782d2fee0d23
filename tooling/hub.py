"""Pretrained models: fetching them, and choosing where they run."""

import logging
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from tooling.errors import ModelUnavailable

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

LOADING = threading.RLock()
"""Held while a model loads. transformers can be neither imported nor loaded from two threads."""

_WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_UNWANTED = ["onnx/*", "openvino/*"]


def fetch_model(name: str) -> Path:
    """The folder of a model given as a folder or a hub id. A download's size is logged first."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if cached := _cached(name):
        return cached
    try:
        disable_progress_bars()
        files = snapshot_download(
            name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED, dry_run=True
        )
        size = sum(file.file_size or 0 for file in files if file.will_download)
        log.info("Downloading %s (%s MB), once.", name, f"{size / 1e6:,.0f}")
        return Path(snapshot_download(name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
    except Exception as error:  # The hub's errors share no base class.
        raise ModelUnavailable(
            f"Could not download {name} from Hugging Face ({type(error).__name__}). "
            "Check the name and the connection, or give a folder that holds the model."
        ) from error


def _cached(name: str) -> Path | None:
    """The model's folder if a download of it ran to the end. Asks no server."""
    import json

    from huggingface_hub import snapshot_download

    try:
        folder = Path(
            snapshot_download(
                name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED, local_files_only=True
            )
        )
    except (OSError, ValueError):
        return None
    index = folder / "model.safetensors.index.json"
    if index.exists():
        shards = set(json.loads(index.read_text(encoding="utf-8"))["weight_map"].values())
        return folder if all((folder / shard).exists() for shard in shards) else None
    return folder if any(folder.glob("*.safetensors")) else None


def best_device() -> "torch.device":
    import torch

    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def quiet_transformers() -> None:
    """Keep the library's loading bars and advice out of the user's terminal."""
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
