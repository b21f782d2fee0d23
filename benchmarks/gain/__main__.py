"""Whether learned guides help a frozen agent, beside other learners with as many of its calls.

Name the agent in MEMEAGENT_BASE_URL and MEMEAGENT_MODEL, and the teacher in
MEMEAGENT_CURATOR_BASE_URL and MEMEAGENT_CURATOR_MODEL. Scores are saved as they come, and the same
command resumes. Without a data folder, it prints the saved scores.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.gain.arms import LEARNERS, START, WRITTEN
from benchmarks.gain.chart import chart
from benchmarks.gain.experiment import CHECK, Sizes
from benchmarks.gain.hotpotqa import Hotpot
from benchmarks.gain.jobs import run
from benchmarks.gain.tables import tables
from benchmarks.gain.trials import LANGCHAIN, OTHER_GAMES
from benchmarks.gain.villagers import Villagers
from tracebuilder.runtime.errors import Error

RESULTS = Path(__file__).parent.parent / "results"
TASKS = (Hotpot.name, Villagers.name)
STEPS = (CHECK, START, *LEARNERS, OTHER_GAMES[0], LANGCHAIN)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("give a number from 1 up")
    return number


def parsed(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gain", description=__doc__)
    add = parser.add_argument
    add("data", nargs="?", type=Path, help="the folder that holds hotpotqa/, villagers/ and others")
    add("--out", type=Path, default=RESULTS, help="by default benchmarks/results")
    add("--chart", type=Path, help="an SVG file to draw the gains in")
    add("--tasks", nargs="+", choices=TASKS, default=TASKS)
    steps = (*STEPS, *OTHER_GAMES[1:], WRITTEN)
    add("--only", nargs="+", choices=steps, default=STEPS, help="the steps to take, in this order")
    add("--jobs", type=positive, default=1, help="arms that run side by side, to fill a batch")
    add("--learn-only", action="store_true", help="score no test item, as when tuning a learner")
    add("--no-search-first", action="store_true", help="villagers then has scores of its own")
    add("--limit", type=positive, default=Sizes.limit, help="test items to score")
    add("--guard-cases", type=positive, default=Sizes.guard_cases, help="to count strangers on")
    add("--rollouts", type=positive, default=Sizes.rollouts, help="the plain ones a learner gets")
    add("--held-out", type=positive, default=Sizes.held_out, help="validation items")
    add("--batch-size", type=positive, default=Sizes.batch_size, help="for all learners but GEPA")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    given = parsed(arguments)
    try:
        if given.data:
            run(given)
    except Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes from here.")
    print(tables(given.out))
    if given.chart:
        given.chart.write_text(chart(given.out), "utf-8")


if __name__ == "__main__":
    main()
