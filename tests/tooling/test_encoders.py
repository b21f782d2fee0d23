"""The encoders as they run on a CPU: exported once, and true to the publisher's model."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.tooling.drawing import scene
from tooling import hub
from tooling.embedders import picture_embedder, runtime, sentence_encoder, siglip
from tooling.embedders.base import unit
from tooling.embedders.dinov2 import Dinov2
from tooling.embedders.sentences import MODEL

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

PICTURE = scene(1, (224, 224))


def pixels(mean, deviation):
    values = (np.asarray(PICTURE, np.float32) / 255 - np.float32(mean)) / np.float32(deviation)
    return torch.from_numpy(values).permute(2, 0, 1)[None]


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache"


def tiny(folder, seed=0):
    """Save a DINOv2 with random weights, and return the vector that PyTorch gives the picture."""
    torch.manual_seed(seed)
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.Dinov2Model(config).eval()
    model.save_pretrained(folder)
    return first_token(model)


def first_token(model):
    with torch.inference_mode():
        states = model(pixel_values=pixels([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    return unit(states.last_hidden_state[0, 0].numpy())


def embedded(folder):
    return Dinov2(str(folder), {}).embed_pictures([PICTURE])[0]


def test_a_damaged_export_or_a_changed_model_is_exported_again(cache, tmp_path):
    first = tiny(tmp_path / "model")
    assert embedded(tmp_path / "model") @ first > 0.999
    (file,) = cache.rglob("*.blob")
    whole = file.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2]):
        file.unlink()
        file.write_bytes(damaged)
        assert embedded(tmp_path / "model") @ first > 0.999
        assert file.stat().st_size > len(damaged)

    os.utime(file, (0, 0))
    second = tiny(tmp_path / "model", seed=1)
    assert embedded(tmp_path / "model") @ second > 0.999 > first @ second
    assert not file.exists() and len([*cache.rglob("*.blob")]) == 1


def test_a_cache_that_cannot_be_written_costs_only_a_warning(cache, tmp_path, caplog):
    expected = tiny(tmp_path / "model")
    cache.write_text("a file where the folder would be")

    assert embedded(tmp_path / "model") @ expected > 0.999
    assert "cannot be written" in caplog.text


def test_a_gpu_runs_the_same_model_in_pytorch(cache, tmp_path, monkeypatch):
    expected = tiny(tmp_path / "model")
    monkeypatch.setattr(runtime, "may_use_gpu", lambda: True)
    monkeypatch.setattr(runtime, "best_device", lambda: torch.device("cuda"))

    assert embedded(tmp_path / "model") @ expected > 0.99999
    assert not cache.exists()


@pytest.mark.models
def test_vectors_stay_comparable_with_those_of_the_publishers_models():
    text = "A frog sits on a leaf."
    with torch.inference_mode():
        looks = hub.load_model(siglip.MODEL, "SiglipVisionModel")(pixel_values=pixels(0.5, 0.5))
        words = hub.load_model(MODEL)(**hub.load_tokenizer(MODEL)(text, return_tensors="pt"))
    dinov2 = first_token(hub.load_model(Dinov2.default_model))

    assert siglip.Siglip().embed_pictures([PICTURE])[0] @ unit(looks[1][0].numpy()) > 0.99
    assert picture_embedder("dinov2").embed_pictures([PICTURE])[0] @ dinov2 > 0.999
    assert sentence_encoder().embed([text])[0] @ unit(words[0][0].mean(0).numpy()) > 0.999


@pytest.mark.models
def test_a_later_process_imports_neither_pytorch_nor_a_reporter_of_usage():
    code = """
import sys
from PIL import Image
from tooling import embedders
from tooling.library.likeness import figure_encoder
figure_encoder().shows_person(Image.new("RGB", (64, 64)))
embedders.sentence_encoder().embed(["a frog"])
print([name for name in ("torch", "transformers", "openvino_telemetry") if sys.modules.get(name)])
"""
    command, env = [sys.executable, "-c", code], os.environ | {"MEMEAGENT_DEVICE": "cpu"}
    first, later = (subprocess.check_output(command, env=env, text=True) for _ in range(2))

    assert "telemetry" not in first and later.strip() == "[]"
