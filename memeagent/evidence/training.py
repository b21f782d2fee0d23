"""Training a ranker, with its hyper-parameters tuned by Optuna on validation data."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from memeagent.evidence.cases import Evidence, GradedMeme
from memeagent.evidence.encoders import Encodings, encode, full_text_model
from memeagent.evidence.features import Features, FeatureSpace, fit_space
from memeagent.evidence.fusion import Design, Fusion, Network, balance, fit_network
from memeagent.evidence.rankers import TrainedRanker, score
from tooling.embedders import DEFAULT_EMBEDDER
from tooling.hub import require
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import SetupError

if TYPE_CHECKING:
    import optuna

log = logging.getLogger(__name__)

TRIALS = 30
# Negatives cost nothing to derive, and balancing the classes keeps them from winning by number.
_NEGATIVES = 20
_FIRST_TRIAL = {"hidden": 8, "decay": 0.02, "coordinates": 0.05}


def train(
    data: Evidence,
    validation: Evidence | None,
    *,
    fusion: Fusion,
    text_model: str = "sentence",
    trials: int = TRIALS,
    progress: Progress = quietly,
) -> tuple[TrainedRanker, dict[str, Any]]:
    """Train a ranker, and return it with its scores on the validation data.

    Without validation data, a fifth of the memes is held out.
    """
    require("evidence", "Training an evidence ranker", "optuna", "torch", "transformers")
    if validation is None:
        data, validation = data.hold_out()
        log.info("Keeping memes back for tuning: %d.", len(validation.cases))
    _grades(data, validation)
    cases = [*data.cases, *validation.cases]
    encodings = encode(cases, full_text_model(text_model), DEFAULT_EMBEDDER, progress)
    ranker = fit(data, validation, encodings, fusion, trials, progress)
    pairs = validation.pairs()
    return ranker, score(pairs, ranker.rank_encoded(pairs, encodings), ranker.grades)


def fit(
    data: Evidence,
    validation: Evidence,
    encodings: Encodings,
    fusion: Fusion,
    trials: int = TRIALS,
    progress: Progress = quietly,
) -> TrainedRanker:
    """Tune a ranker, and return the trial with the least balanced log loss on the validation data.

    That loss is steadier than F1 when the memes are few.
    """
    import optuna

    grades = _grades(data, validation)
    space = fit_space(data.cases, encodings)
    features, classes = _table(data.pairs(_NEGATIVES), space, encodings, grades)
    held_features, held_classes = _table(validation.pairs(_NEGATIVES), space, encodings, grades)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial(_FIRST_TRIAL | ({"picture_weight": 1.0} if fusion == "late" else {}))
    networks: list[Network] = []
    for _ in range(trials):
        trial = study.ask()
        networks.append(fit_network(_suggest(trial, fusion), features, classes))
        right = networks[-1].chances(held_features)[np.arange(len(held_classes)), held_classes]
        study.tell(trial, float(balance(held_classes) @ -np.log(np.maximum(right, 1e-9))))
        progress("Trials", len(networks), trials)
    best = networks[study.best_trial.number]
    return TrainedRanker(
        encodings.text_model, encodings.picture_model, grades, data.derived, space, best
    )


def _suggest(trial: "optuna.Trial", fusion: Fusion) -> Design:
    return Design(
        fusion=fusion,
        hidden=trial.suggest_int("hidden", 4, 64, log=True),
        decay=trial.suggest_float("decay", 0.001, 0.1, log=True),
        coordinates=trial.suggest_float("coordinates", 0.01, 1, log=True),
        picture_weight=trial.suggest_float("picture_weight", 0, 1.5) if fusion == "late" else 1,
    )


def _grades(data: Evidence, validation: Evidence) -> tuple[int, ...]:
    """Return the grades to learn, after checking that the validation data can test them."""
    grades, held = (
        sorted({grade for case in part.pairs() for grade in case.grades})
        for part in (data, validation)
    )
    if grades[0] or len(grades) < 2:
        raise SetupError(
            f"The memes to train on in {data.path} have only the grade "
            f"{' and '.join(map(str, grades))}. Give some sentences 0 and others more."
        )
    if len(grades) == 3 and validation.derived:
        raise SetupError(
            f"{data.path} has three grades, but the labels derived from {validation.path} have "
            "two. Give --validation graded sentences."
        )
    if len(held) < 2:
        log.warning("The validation memes have only one grade, so tuning has little to go by.")
    return tuple(grades)


def _table(
    cases: Sequence[GradedMeme], space: FeatureSpace, encodings: Encodings, grades: tuple[int, ...]
) -> tuple[Features, NDArray[np.int64]]:
    parts = [space.of_case(case, encodings) for case in cases]
    found = np.array([grade for case in cases for grade in case.grades], dtype=np.int64)
    features = Features(*(np.concatenate(rows) for rows in zip(*parts, strict=True)))
    return features, np.minimum(found, len(grades) - 1)
