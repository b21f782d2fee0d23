"""How often the gate keeps an edit of known worth, under a simulated noisy judge."""

from statistics import fmean

import numpy as np

from guides.run.gate import BOUNDS, TWO_PASSES, Bounds, Decision, decide

EXAMPLES, TRIALS, NOISE = 40, 5000, 2.0


def decisions(worth: float, *, bounds: Bounds = BOUNDS, trials: int = TRIALS) -> list[Decision]:
    """Return the gate's decisions in simulated trials of an edit that gains `worth` points.

    Examples differ in difficulty, and totals are whole numbers from 0 to 15.
    """
    generator = np.random.default_rng(0)

    def trial(truth: np.ndarray) -> Decision:
        noise = generator.normal(0, NOISE, (2, len(BOUNDS), EXAMPLES))
        totals = (np.stack([truth, truth + worth])[:, None] + noise).round().clip(0, 15)
        for passes in range(1, len(BOUNDS) + 1):
            means = (
                {str(n): x for n, x in enumerate(side[:passes].mean(0).tolist())} for side in totals
            )
            decision = decide(*means, passes=passes if bounds else None, bounds=bounds)
            if not decision.close:
                break
        return decision

    return [trial(truth) for truth in generator.uniform(3, 11, (trials, EXAMPLES))]


def main() -> None:
    print("| The edit is worth | One pass | Up to two | Up to four |\n|--:|--:|--:|--:|")
    for worth in (-0.5, 0.0, 0.5, 1.0):
        cells = (
            f"{fmean(d.keep for d in made):.0%} ({fmean(d.passes for d in made):.1f})"
            for made in (decisions(worth, bounds=one) for one in ((), TWO_PASSES, BOUNDS))
        )
        print(f"| {worth:+.1f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
