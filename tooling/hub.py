"""Checking for optional extras, and downloading and loading pretrained models."""

import json
import logging
import os
import shutil
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracebuilder.runtime.errors import ModelUnavailable, SetupError, described, warn_once

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    import torch


LOADING = threading.RLock()
"""The lock to hold while a model loads, since two threads cannot import or load transformers."""

_WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_UNWANTED = ["onnx/*", "openvino/*"]
_LEAST_GPU_MEMORY = 2e9
"""In bytes. A card with less free, as beside vLLM, would run out in the middle of a batch."""

_wanted_device = "auto"


def turn_telemetry_off() -> None:
    """Keep Hugging Face's client from sending usage data, unless the user has asked for that."""
    from huggingface_hub import constants

    # The library reads this variable only when it is imported, which may have happened already.
    if os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1") == "1":
        constants.HF_HUB_DISABLE_TELEMETRY = True


def fetch_model(name: str) -> Path:
    """The folder of a model given as a folder or a hub id. A download's size is logged first."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    turn_telemetry_off()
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


def use_device(name: str) -> None:
    """Choose where this process loads models from now on: `auto`, or a device's name in torch."""
    global _wanted_device
    _wanted_device = name


def may_use_gpu() -> bool:
    """Return whether a GPU was asked for or NVIDIA's driver is there, without importing torch."""
    if _wanted_device == "auto":
        return shutil.which("nvidia-smi") is not None
    return _wanted_device != "cpu"


def best_device() -> "torch.device":
    """Return the chosen device. Under `auto` that is a GPU if one can serve, or else the CPU."""
    return _device(_wanted_device)


@cache
def _device(wanted: str) -> "torch.device":
    import torch

    name = wanted
    if wanted == "auto":
        others = "mps" if torch.backends.mps.is_available() else "cpu"
        name = "cuda" if torch.cuda.is_available() else others
    try:
        # A card that this build of torch has no kernels for fails only when it computes.
        (torch.ones(1, device=name) + 1).item()
        free = torch.cuda.mem_get_info()[0] if (wanted, name) == ("auto", "cuda") else None
    except (RuntimeError, AssertionError) as error:  # A build without CUDA asserts that it has it.
        return _instead_of(name, described(error))
    if free is not None and free < _LEAST_GPU_MEMORY:
        return _instead_of(name, f"only {free / 1e9:.1f} GB is free")
    return torch.device(name)


def _instead_of(name: str, cause: str) -> "torch.device":
    """Return the CPU in place of a device that cannot serve, unless the user chose that device."""
    import torch

    if _wanted_device != "auto":
        raise ModelUnavailable(
            f"The device {name} cannot be used ({cause}). Set device to cpu or auto."
        )
    warn_once(log, f"The device {name} cannot be used ({cause}), so the CPU stands in.")
    return torch.device("cpu")


def on_device(model: Any) -> Any:
    """Return the model on the best device, or on the CPU if it does not fit there."""
    device = best_device()
    try:
        return model.to(device)
    except RuntimeError as error:
        return model.to(_instead_of(str(device), described(error))).float()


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
    return on_device(load(fetch_model(name), dtype=torch.float32, **options)).eval()


def load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    quiet_transformers()
    return AutoTokenizer.from_pretrained(fetch_model(name))
