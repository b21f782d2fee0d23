"""Taking the command's steps, some of them side by side in processes of their own."""

import argparse
import asyncio
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby, product
from multiprocessing import get_context

from benchmarks.gain.arms import LEARNERS, START
from benchmarks.gain.experiment import Experiment, Sizes
from benchmarks.gain.hotpotqa import Hotpot
from benchmarks.gain.results import Results
from benchmarks.gain.villagers import Villagers


def take(given: argparse.Namespace, name: str, step: str) -> None:
    sizes = Sizes(given.limit, given.guard_cases, given.rollouts, given.held_out, given.batch_size)
    if name == Hotpot.name:
        task: Hotpot | Villagers = Hotpot(given.data)
    else:
        task = Villagers(given.data, given.out / ".libraries", not given.no_search_first)
    results = Results(given.out / task.label)
    asyncio.run(Experiment(task, results, sizes, given.learn_only).take(step))


def run(given: argparse.Namespace) -> None:
    """Take the steps in order. Only arms run side by side, since no arm needs another."""
    for are_arms, some in groupby(given.only, lambda step: step in (START, *LEARNERS)):
        steps = [*product(given.tasks, some)]
        if are_arms and given.jobs > 1:
            with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
                for job in [pool.submit(take, given, *step) for step in steps]:
                    job.result()
        else:
            for step in steps:
                take(given, *step)
