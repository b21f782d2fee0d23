"""Checking for optional extras, and downloading and loading pretrained models."""

import json
import logging
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracebuilder.runtime.errors import ModelUnavailable, SetupError

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    import torch


LOADING = threading.RLock()
"""The lock to hold while a model loads, since two threads cannot import or load transformers."""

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
    """Return the model's folder if it is fully downloaded, else `None`. No server is asked."""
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


def installed(*modules: str) -> bool:
    return all(find_spec(module) is not None for module in modules)


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise `SetupError` with the install command unless the extra's modules are present."""
    if not installed(*modules):
        raise SetupError(
            f"{purpose} needs the '{extra}' extra. "
            f'In a memeagent checkout, run: pip install ".[{extra}]"'
        )


def load_model(name: str, kind: str = "AutoModel", **options: Any) -> Any:
    """A pretrained model of one of transformers' classes, ready for use."""
    import torch
    import transformers

    quiet_transformers()
    load = getattr(transformers, kind).from_pretrained
    return load(fetch_model(name), dtype=torch.float32, **options).to(best_device()).eval()


def load_text_model(name: str, **options: Any) -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    model = load_model(name, **options)
    return AutoTokenizer.from_pretrained(fetch_model(name)), model
