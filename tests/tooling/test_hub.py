"""Where models are loaded. The GPUs here are stand-ins."""

import pytest

from memeagent.settings import load_settings
from tooling import hub
from tracebuilder.runtime.errors import ModelUnavailable, SetupError

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def fresh_choice(monkeypatch):
    monkeypatch.setattr(hub, "_wanted_device", "auto")
    hub._device.cache_clear()
    yield
    hub._device.cache_clear()


@pytest.fixture
def card(monkeypatch):
    """A function that puts a card into the machine."""

    def install(*, free=20e9, has_kernels=True):
        def ones(size, device):
            if device != "cpu" and not has_kernels:
                raise RuntimeError("CUDA error: no kernel image is available")
            return torch.tensor([1.0])

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 24e9))

    return install


@pytest.mark.parametrize(
    ("state", "setting", "used", "warning"),
    [
        ({}, None, "cuda", ""),
        ({}, "CPU", "cpu", ""),
        ({"has_kernels": False}, None, "cpu", "no kernel image"),
        ({"free": 1.4e9}, None, "cpu", "only 1.4 GB is free"),
        ({"free": 1.4e9}, "cuda:1", "cuda:1", ""),
    ],
)
def test_a_gpu_is_used_if_it_can_serve_or_is_asked_for(card, caplog, state, setting, used, warning):
    card(**state)
    load_settings(device=setting)

    assert str(hub.best_device()) == used
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_a_chosen_device_that_fails_is_named_as_the_cause(card):
    card(has_kernels=False)
    load_settings(device="cuda")
    with pytest.raises(ModelUnavailable, match=r"device cuda.*no kernel image.*cpu"):
        hub.best_device()


def test_an_unknown_device_is_refused():
    with pytest.raises(SetupError, match=r"device.*auto, cpu"):
        load_settings(device="gpu")


def test_a_model_that_does_not_fit_the_gpu_runs_on_the_cpu(card, caplog):
    class Large(torch.nn.Linear):
        def to(self, device):
            if device.type == "cuda":
                raise torch.OutOfMemoryError("CUDA out of memory")
            return super().to(device)

    card()
    weight = hub.on_device(Large(1, 1, dtype=torch.float16)).weight

    assert (weight.device.type, weight.dtype) == ("cpu", torch.float32)
    assert "out of memory" in caplog.text


def test_hugging_face_is_sent_no_usage_data(monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    hub.fetch_model(str(tmp_path))

    assert constants.HF_HUB_DISABLE_TELEMETRY
