"""The part of running an encoder that needs PyTorch."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tooling.embedders.base import Encoder, Run

log = logging.getLogger(__name__)

_TRACED_SIZE = 3
"""What stands in for a size that may vary. Tracing would take 1 for a size that is broadcast."""


class _Module(torch.nn.Module):
    def __init__(self, model: Any, forward: Callable[..., tuple[Any, ...]]) -> None:
        super().__init__()
        self.model, self._forward = model, forward

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        return self._forward(self.model, *inputs)


def in_pytorch(encoder: Encoder) -> Run:
    """Return a function that runs the encoder on the device that it was loaded on."""
    model = encoder.load()

    @torch.inference_mode()
    def run(*inputs: NDArray[Any]) -> list[NDArray[np.float32]]:
        outputs = encoder.forward(
            model, *(torch.from_numpy(one).to(model.device) for one in inputs)
        )
        return [one.cpu().numpy() for one in outputs]

    return run


def exported(encoder: Encoder, openvino: Any) -> Any:
    """Return the encoder as an OpenVINO model."""
    module = _Module(encoder.load(), encoder.forward)
    log.info("Preparing %s for this processor, once.", encoder.model)
    examples: list[NDArray[Any]] = [
        np.ones([_TRACED_SIZE if size < 0 else size for size in shape], kind)
        for shape, kind in encoder.inputs
    ]
    # Tracing warns of every check of a shape in transformers.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model = openvino.convert_model(
            module,
            example_input=tuple(map(torch.from_numpy, examples)),
            input=[openvino.PartialShape(list(shape)) for shape, _ in encoder.inputs],
        )
    if encoder.precision == "int8":
        _quantise(model, openvino.opset13)
    return model


def _quantise(model: Any, ops: Any) -> None:
    """Give each weight of the linear layers one byte, in a form that has fast kernels."""
    for product in model.get_ops():
        if product.get_type_name() != "MatMul" or not product.get_attributes()["transpose_b"]:
            continue
        weights = product.input_value(1).get_node()
        if weights.get_type_name() != "Constant":
            continue
        scales = abs(weights.data).max(axis=-1, keepdims=True).clip(min=1e-9) / 127
        levels, zeros = (
            ops.convert(ops.constant((one + 128).astype(np.uint8)), np.float32)
            for one in (np.rint(weights.data / scales), np.zeros_like(scales))
        )
        restored = ops.multiply(ops.subtract(levels, zeros), ops.constant(scales))
        product.input(1).replace_source_output(restored.output(0))
