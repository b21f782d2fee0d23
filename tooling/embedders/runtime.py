"""Running an encoder: on the CPU with OpenVINO, or on a GPU with PyTorch.

Importing PyTorch and transformers takes longer than twenty searches. So for the CPU each encoder is
exported once from its publisher's weights, and later processes load that file and import neither.
"""

import gc
import glob
import hashlib
import io
import logging
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from boltons.cacheutils import LRU
from numpy.typing import NDArray
from platformdirs import user_cache_path

from tooling.embedders.base import Encoder, LazyModel, Run, Vectors
from tooling.hub import LOADING, best_device, may_use_gpu
from tracebuilder.runtime.errors import DiskFull, described, warn_once
from tracebuilder.runtime.files import replacing

log = logging.getLogger(__name__)

PICTURE = [((1, 3, 224, 224), np.float32)]
"""The input of a vision model."""

_REMEMBERED = 64
_KEY = 16
_STALE_SECONDS = 30 * 24 * 3600
_EXPORT_FORMAT = 1
"""It rises whenever an encoder's `forward`, or the way of exporting it, changes."""
_INT8_GROUP = 128
"""How many activations share a scale, on a processor that multiplies 8-bit numbers."""


class Running(LazyModel[Run]):
    """An encoder that loads on first use."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder.model, lambda: _start(encoder))

    def __call__(self, *inputs: NDArray[Any]) -> Sequence[Vectors]:
        with self.use() as run:
            return run(*inputs)


class VisionModel(Running):
    """An encoder that remembers its outputs for the last few pictures, so each is encoded once.

    It takes one picture a pass, which is as fast on a CPU as a batch.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self._recent = LRU(_REMEMBERED)

    def outputs(self, pixels: Vectors) -> Sequence[Vectors]:
        """Return each output for one picture, whose pixels have their channels first."""
        batch = np.ascontiguousarray(pixels[None])
        key = hashlib.sha256(batch.data).digest()
        with self.use() as run:
            if (known := self._recent.get(key)) is None:
                known = self._recent[key] = [one[0] for one in run(batch)]
        return cast(Sequence[Vectors], known)


def cache_file(model: str, suffix: str, *versions: object) -> Path:
    """Return where to keep a file made from a model. A changed folder or version gets a new one."""
    folder = Path(model).expanduser()
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    stamps = [(one.resolve(), one.stat().st_size, one.stat().st_mtime_ns) for one in files]
    key = hashlib.sha256(repr([model, stamps, versions]).encode()).hexdigest()[:_KEY]
    return (
        user_cache_path("memeagent", appauthor=False) / "encoders" / f"{folder.name}-{key}{suffix}"
    )


def keep(path: Path, content: bytes | memoryview) -> None:
    """Save a file that can be made again, so that failing to save it costs only time.

    The model's older files go, apart from recent ones that another installation may be using.
    """
    try:
        for other in path.parent.glob(f"{glob.escape(path.stem[:-_KEY])}{'?' * _KEY}{path.suffix}"):
            if time.time() - other.stat().st_mtime > _STALE_SECONDS:
                with suppress(OSError):
                    other.unlink()
        with replacing(path) as file:
            file.write(content)
    except (OSError, DiskFull) as error:
        warn_once(
            log,
            f"{path.parent} cannot be written ({described(error)}), so every command prepares the "
            "encoders again. Make it writable, or set XDG_CACHE_HOME.",
        )


@cache
def openvino() -> Any:
    """Return the library, without its package for usage data, which reports even an import."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _start(encoder: Encoder) -> Run:
    if may_use_gpu():
        with LOADING:
            if best_device().type != "cpu":
                from tooling.embedders.export import in_pytorch

                return in_pytorch(encoder)
    return _on_cpu(encoder)


def _on_cpu(encoder: Encoder) -> Run:
    library = openvino()
    core = library.Core()
    abilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    halved = encoder.precision == "bfloat16" and "BF16" in abilities
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options = {
        # Left to itself, OpenVINO takes float16 on Arm, whose range is too small for these models.
        "INFERENCE_PRECISION_HINT": "bf16" if halved else "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": _INT8_GROUP if encoder.precision == "int8" else 0,
        "INFERENCE_NUM_THREADS": int(threads) if threads.isdecimal() else 0,
        "ENABLE_CPU_PINNING": False,
    }
    processor = core.get_property("CPU", "FULL_DEVICE_NAME"), abilities
    path = cache_file(
        encoder.model, ".blob", _EXPORT_FORMAT, encoder.precision, library.get_version(), processor
    )
    try:
        # Mapped, so that a vocabulary's unused rows are never read, and processes share the rest.
        mapped = library.Tensor(np.memmap(path, np.uint8, "c"), shared_memory=True)
        compiled = core.import_model(mapped, "CPU", options)
    except (OSError, ValueError, RuntimeError):  # It is not there yet, or is damaged.
        with LOADING:
            from tooling.embedders.export import exported

            compiled, mapped = core.compile_model(exported(encoder, library), "CPU", options), None
        compiled.export_model(blob := io.BytesIO())
        keep(path, blob.getbuffer())
        gc.collect()  # The traced model takes more memory than all that follows.
    return _Compiled(compiled, mapped)


@dataclass(frozen=True)
class _Compiled:
    model: Any
    weights: Any
    """The mapped file, which must stay open while the model runs."""

    def __call__(self, *inputs: NDArray[Any]) -> Sequence[Vectors]:
        return cast(Sequence[Vectors], self.model(inputs).to_tuple())
