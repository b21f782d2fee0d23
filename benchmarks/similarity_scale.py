"""How the similarity judge scores answers of known worth. Never run on a test split."""

from statistics import fmean

from benchmarks.data import folder
from memeagent.datasets import read_dataset
from memeagent.evaluation.judges import similarity
from memeagent.references import full_reference
from tooling.embedders import sentence_encoder

PASS_MARK = 10


def least_scale(agreements: list[float]) -> int:
    """Return the fewest points per unit at which these answers average the pass mark."""
    return next(
        scale
        for scale in range(1, 100)
        if fmean(min(max(scale * value, 0), 15) for value in agreements) >= PASS_MARK
    )


def main() -> None:
    print("| Data | Answer | n | Plain cosine | Points | Pass |\n|---|---|--:|--:|--:|--:|")
    # Only five validation memes have a second reference, so the adapt split is used too.
    for name, splits in (("memeintent", ("validation", "adapt")), ("punmemecn", ("validation",))):
        memes = [m for s in splits for m in read_dataset(folder() / name / f"{s}.jsonl").memes]
        answers = {
            "A second reference": [m.references[1] if m.references[1:] else "" for m in memes],
            "The caption": [m.text for m in memes],
            '"The meme says" and the caption': [f"The meme says {m.text}" for m in memes],
            "An empty phrase": ["This meme mocks certain people in a humorous way."] * len(memes),
            "The picture's description": [m.description for m in memes],
            "Another meme's reference": [memes[i - 1].reference for i in range(len(memes))],
        }
        for label, texts in answers.items():
            cosines, agreements = [], []
            for meme, text in zip(memes, texts, strict=True):
                if text:
                    reference = full_reference(
                        meme.model_copy(update={"references": meme.references[:1]})
                    )
                    agreements.append(similarity.agreement(text, reference, meme.text))
                    ours, theirs = sentence_encoder().embed([text, meme.reference])
                    cosines.append(float(ours @ theirs))
            if not agreements:
                continue
            points = [similarity.to_points(value) for value in agreements]
            passed = fmean(value >= PASS_MARK for value in points)
            print(
                f"| {name} | {label} | {len(points)} | {fmean(cosines):.2f} "
                f"| {fmean(points):.1f} | {passed:.0%} |"
            )
            if label == "A second reference":
                scale = least_scale(agreements)
    print(f"\nPoints per unit: {scale} from this data, {similarity.POINTS_PER_UNIT} in use.")


if __name__ == "__main__":
    main()
