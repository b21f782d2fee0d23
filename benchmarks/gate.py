"""How often the gate keeps an edit of known worth, under a simulated noisy judge."""

import numpy as np

from guides.run.gate import decide

EXAMPLES, TRIALS, NOISE = 40, 1000, 2.0


def kept(worth: float, *, noise_margin: bool = True) -> float:
    """Examples differ in difficulty, and totals are whole numbers from 0 to 15."""
    generator = np.random.default_rng(0)

    def judged(truth: np.ndarray) -> dict[str, float | None]:
        totals = (truth + generator.normal(0, NOISE, EXAMPLES)).round().clip(0, 15)
        return {str(number): float(total) for number, total in enumerate(totals)}

    truths = generator.uniform(3, 11, (TRIALS, EXAMPLES))
    decisions = [decide(judged(t), judged(t + worth), noise_margin=noise_margin) for t in truths]
    return sum(decision.keep for decision in decisions) / TRIALS


def main() -> None:
    print("| The edit is worth | The gate keeps it | The higher mean would |\n|--:|--:|--:|")
    for worth in (-0.5, 0.0, 0.5, 1.5):
        print(f"| {worth:+.1f} | {kept(worth):.1%} | {kept(worth, noise_margin=False):.1%} |")


if __name__ == "__main__":
    main()
