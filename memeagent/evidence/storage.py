"""A ranker's folder: `ranker.json`, and the arrays in a safetensors file that it names."""

import hashlib
from dataclasses import fields
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from memeagent.evidence.features import FeatureSpace
from memeagent.evidence.fusion import Design, Network, layers
from memeagent.evidence.rankers import Ranker, TrainedRanker, UntrainedRanker
from tooling.hub import require
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import json_text, read_versioned, write_atomically
from tracebuilder.runtime.records import read_record

FORMAT = 1
"""The version of a stored ranker. It must change with the features, which the weights rely on."""

_MANIFEST = "ranker.json"


class _Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int
    text_model: str
    picture_model: str
    grades: list[Literal[0, 1, 2]] = Field(min_length=2)
    derived: bool
    design: Design
    arrays: str = Field(pattern=r"^arrays-[0-9a-f]{16}\.safetensors$")


def load_ranker(folder: Path | None) -> Ranker:
    """The ranker in a folder, or the untrained one. Its models load when it is first used.

    Raises:
        SetupError: The folder holds no ranker that this release can read.
    """
    require("local", "The evidence ranker", "torch", "transformers", "safetensors")
    if folder is None:
        return UntrainedRanker()
    from safetensors.numpy import load

    path = folder / _MANIFEST
    manifest = read_record(path, _Manifest, FORMAT, "memeagent evidence train")
    stored = folder / manifest.arrays
    content = stored.read_bytes() if stored.is_file() else b""
    if _name(content) != manifest.arrays:
        raise SetupError(f"{stored} is missing or damaged. Restore it, or train again.")
    arrays = load(content)
    space = FeatureSpace(**{field.name: arrays.pop(field.name) for field in fields(FeatureSpace)})
    sizes = len(arrays["text.centre"]), len(arrays["picture.centre"]), len(manifest.grades)
    found = {n.removesuffix(".weight"): a.shape for n, a in arrays.items() if n.endswith(".weight")}
    if found != layers(manifest.design, *sizes):
        raise SetupError(f"{path} does not describe its arrays. Restore it, or train again.")
    return TrainedRanker(
        manifest.text_model,
        manifest.picture_model,
        tuple(manifest.grades),
        manifest.derived,
        space,
        Network(manifest.design, arrays),
    )


def check_destination(folder: Path) -> None:
    """Refuse, before any work is done, a place where the ranker could not be saved."""
    if not next(path for path in (folder, *folder.parents) if path.exists()).is_dir():
        raise SetupError(f"{folder} is a file, or lies under one. Give --out a folder.")
    if (folder / _MANIFEST).exists():
        read_versioned(folder / _MANIFEST, FORMAT)


def save_ranker(ranker: TrainedRanker, folder: Path) -> None:
    """Write a ranker into a folder.

    The arrays' file is named by its content, so an older ranker stays whole until the last step.
    """
    from safetensors.numpy import save

    arrays = vars(ranker.space) | ranker.network.weights
    content = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    manifest = _Manifest.model_validate(
        {
            "format": FORMAT,
            "text_model": ranker.text_model,
            "picture_model": ranker.picture_model,
            "grades": ranker.grades,
            "derived": ranker.derived,
            "design": ranker.network.design,
            "arrays": _name(content),
        }
    )
    write_atomically(folder / manifest.arrays, content)
    write_atomically(folder / _MANIFEST, json_text(manifest.model_dump()))
    for path in folder.glob(f"arrays-{'[0-9a-f]' * 16}.safetensors"):
        if path.name != manifest.arrays:
            path.unlink()


def _name(content: bytes) -> str:
    return f"arrays-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
