"""The evidence ranker on pairs derived from `memeintent`: three fusions, and two baselines.

It trains on `adapt` and tunes on `validation`, where plain cosine gets its threshold too.
"""

import argparse
from statistics import mean
from typing import get_args

import numpy as np

from benchmarks import data
from memeagent.evidence.cases import GradedMeme
from memeagent.evidence.encoders import Encodings, encode, full_text_model
from memeagent.evidence.fusion import Fusion
from memeagent.evidence.overlap import rarest_shared
from memeagent.evidence.rankers import Ranked, score
from memeagent.evidence.reader import read_evidence
from memeagent.evidence.storage import load_ranker
from memeagent.evidence.training import fit
from memeagent.intervals import interval
from tooling.embedders import DEFAULT_EMBEDDER
from tracebuilder.runtime.concurrency import quietly

DRAWS = 10


def best_threshold(cases: list[GradedMeme], scores: list[list[float]]) -> float:
    """Return the cut with the best mean recall of the two classes."""
    values = np.concatenate(scores)
    relevant = np.concatenate([case.grades for case in cases]) > 0
    return max(
        values[relevant],
        key=lambda cut: (values[relevant] >= cut).mean() + (values[~relevant] < cut).mean(),
    )


def macro_f1(truth: np.ndarray, given: np.ndarray) -> float:
    wrong = (truth != given).sum()
    rights = [2 * ((truth == side) & (given == side)).sum() for side in (False, True)]
    return mean(right / (right + wrong) for right in rights)


def macro_f1_of(cases: list[GradedMeme], ranked: list[list[Ranked]]) -> float:
    given = np.array([result.grade for results in ranked for result in results])
    return macro_f1(np.concatenate([case.grades for case in cases]) > 0, given > 0)


def gain(cases: list[GradedMeme], ours: list[list[Ranked]], theirs: list[list[Ranked]]) -> tuple:
    """Return the interval of the difference in macro-F1, over the same resampled memes."""
    memes = [
        np.array([case.grades, [r.grade for r in first], [r.grade for r in second]]) > 0
        for case, first, second in zip(cases, ours, theirs, strict=True)
    ]

    def difference(chosen: np.ndarray) -> float:
        truth, first, second = np.concatenate([memes[row] for row in chosen], axis=1)
        return macro_f1(truth, first) - macro_f1(truth, second)

    return interval(range(len(memes)), difference)


def mistakes(cases: list[GradedMeme], ranked: list[list[Ranked]], encodings: Encodings) -> str:
    """Whether they depend on a sentence sharing a word, beyond the commonest, with its meme."""
    texts, kinds = encodings.texts, {"sharing a word": [], "sharing none": [], "irrelevant": []}
    for case, results in zip(cases, ranked, strict=True):
        for sentence, grade, result in zip(case.sentences, case.grades, results, strict=True):
            shares = rarest_shared(texts[case.words].wording, texts[sentence].wording) > 1
            kind = "irrelevant" if not grade else "sharing a word" if shares else "sharing none"
            kinds[kind].append(result.grade != grade)
    return "; ".join(f"{kind}: {sum(wrong)} of {len(wrong)}" for kind, wrong in kinds.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--text-model", default="sentence")
    options = parser.parse_args()
    adapt, validation, measured = (
        read_evidence(data.folder() / "memeintent" / f"{split}.jsonl")
        for split in ("adapt", "validation", options.split)
    )
    cases = [*adapt.cases, *validation.cases, *measured.cases]
    encodings = encode(cases, full_text_model(options.text_model), DEFAULT_EMBEDDER)
    texts = encodings.texts

    def cosines(cases: list[GradedMeme]) -> list[list[float]]:
        return [[texts[c.words].vector @ texts[s].vector for s in c.sentences] for c in cases]

    tuning = list(validation.pairs(20))
    cut = best_threshold(tuning, cosines(tuning))
    draws = [list(measured.pairs(seed=seed)) for seed in range(DRAWS)]
    results = {
        "plain cosine": [
            [[Ranked(value, int(value >= cut)) for value in row] for row in cosines(pairs)]
            for pairs in draws
        ],
        # It encodes every text afresh, so it gets only the first draw.
        "untrained": [load_ranker(None).rank_cases(draws[0], quietly)],
    }
    for fusion in get_args(Fusion):
        ranker = fit(adapt, validation, encodings, fusion)
        print(f"Tuned: {ranker.network.design}")
        results[f"{fusion} fusion"] = [ranker.rank_encoded(pairs, encodings) for pairs in draws]

    size = sum(len(case.grades) for case in draws[0])
    print(f"\n{options.split}: {size} derived pairs, {len(draws[0])} memes, {encodings.text_model}")
    print(f"| | Accuracy | Macro-F1 | 95% interval | Gain over cosine | Mean of {DRAWS} draws |")
    print("|---|---|---|---|---|---|")
    for name, ranked in results.items():
        first = score(draws[0], ranked[0], (0, 1))
        low, high = first["interval"]["macro_f1"]
        least, most = gain(draws[0], ranked[0], results["plain cosine"][0])
        overall = f"{mean(map(macro_f1_of, draws, ranked)):.3f}" if len(ranked) > 1 else ""
        print(
            f"| {name} | {first['accuracy']:.3f} | {first['macro_f1']:.3f} "
            f"| {low:.3f} to {high:.3f} | {least:+.3f} to {most:+.3f} | {overall} |"
        )
    print(f"\nLate fusion's mistakes. {mistakes(draws[0], results['late fusion'][0], encodings)}")


if __name__ == "__main__":
    main()
