"""A small network over the text and picture features, joined in one of three ways."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from memeagent.evidence.features import PICTURE_SIGNALS, TEXT_SIGNALS, Features
from tooling.embedders.base import Vectors

if TYPE_CHECKING:
    from torch import Tensor

Fusion = Literal["early", "intermediate", "late"]

_STEPS = 60
_LEAST_SPREAD = 0.01


class Design(BaseModel):
    """A network's kind of fusion, and the hyper-parameters that are tuned."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    fusion: Fusion
    hidden: int = Field(ge=1)
    decay: float = Field(ge=0)
    coordinates: float = Field(ge=0)
    """The scale of the encoders' coordinates, against 1 for the comparisons.

    It is tuned because coordinates take more data to learn from.
    """
    picture_weight: float = Field(default=1, ge=0)
    """In late fusion, the weight of the picture's prediction, against 1 for the text's."""


@dataclass(frozen=True)
class Network:
    design: Design
    weights: dict[str, Vectors]

    def chances(self, features: Features) -> Vectors:
        """For each sentence, the chance of each class if all classes were equally common."""
        import torch

        weights = {name: torch.tensor(array) for name, array in self.weights.items()}
        first, *others = _predictions(self.design.fusion, weights, *self._inputs(features))
        logits = first + self.design.picture_weight * others[0] if others else first
        return logits.softmax(dim=1).numpy()

    def _inputs(self, features: Features) -> list["Tensor"]:
        import torch

        inputs = []
        for name, signals in (("text", TEXT_SIGNALS), ("picture", PICTURE_SIGNALS)):
            centre, spread = self.weights[f"{name}.centre"], self.weights[f"{name}.spread"]
            rows = np.clip((getattr(features, name) - centre) / spread, -6, 6)
            rows[:, signals:] *= self.design.coordinates
            inputs.append(torch.from_numpy(rows))
        return inputs


def _predictions(
    fusion: Fusion, weights: dict[str, "Tensor"], text: "Tensor", picture: "Tensor"
) -> list["Tensor"]:
    """The logits of each classifier. Late fusion has two, which learn apart."""
    import torch

    def layer(name: str, rows: "Tensor") -> "Tensor":
        return rows @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    if fusion == "early":
        return [layer("head", layer("joined", torch.cat([text, picture], dim=1)).tanh())]
    read, seen = layer("text", text).tanh(), layer("picture", picture).tanh()
    if fusion == "intermediate":
        return [layer("head", read + seen)]
    return [layer("head", read), layer("picture_head", seen)]


def layers(design: Design, text: int, picture: int, classes: int) -> dict[str, tuple[int, int]]:
    """Return the number of inputs and outputs of each layer, by the layer's name."""
    head = {"head": (design.hidden, classes)}
    if design.fusion == "early":
        return head | {"joined": (text + picture, design.hidden)}
    apart = head | {"text": (text, design.hidden), "picture": (picture, design.hidden)}
    return apart | {"picture_head": head["head"]} if design.fusion == "late" else apart


def balance(classes: NDArray[np.int64]) -> Vectors:
    """A weight for each row, such that every class counts the same and all add up to 1."""
    weights = 1 / np.bincount(classes)[classes]
    return np.asarray(weights / weights.sum(), dtype=np.float32)


def fit_network(design: Design, features: Features, classes: NDArray[np.int64]) -> Network:
    import torch

    shares, scales = balance(classes), {}
    for name, rows in features._asdict().items():
        scales[f"{name}.centre"] = shares @ rows
        spread = np.sqrt(shares @ (rows - shares @ rows) ** 2)
        scales[f"{name}.spread"] = np.maximum(spread, _LEAST_SPREAD)
    inputs = Network(design, scales)._inputs(features)

    generator, weights = torch.Generator().manual_seed(0), {}
    sizes = layers(design, inputs[0].shape[1], inputs[1].shape[1], int(classes.max()) + 1)
    for name, size in sizes.items():
        weights[f"{name}.weight"] = (0.05 * torch.randn(size, generator=generator)).requires_grad_()
        weights[f"{name}.bias"] = torch.zeros(size[1], requires_grad=True)
    optimiser = torch.optim.LBFGS(
        list(weights.values()), max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )
    truth, row_weights = torch.from_numpy(classes), torch.from_numpy(shares)

    def loss() -> "Tensor":
        optimiser.zero_grad()
        terms = [design.decay * weights[f"{name}.weight"].square().sum() for name in sizes]
        for logits in _predictions(design.fusion, weights, *inputs):
            errors = torch.nn.functional.cross_entropy(logits, truth, reduction="none")
            terms.append(errors @ row_weights)
        total = torch.stack(terms).sum()
        torch.autograd.backward(total)
        return total.detach()

    optimiser.step(loss)  # type: ignore[no-untyped-call]
    return Network(design, scales | {name: w.detach().numpy() for name, w in weights.items()})
