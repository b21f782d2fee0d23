"""A Ray cluster as an executor. Work whose worker dies is given to another."""

import asyncio
import inspect
import logging
import math
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from queue import Empty, SimpleQueue
from typing import Any, TextIO, cast
from urllib.parse import urlsplit

from memeagent.packages import PACKAGES
from memeagent.settings import Settings
from tooling.hub import require
from tracebuilder.runtime.errors import CallFailed, RoleFailed, SetupError, warn_once

log = logging.getLogger(__name__)

TRIES = 4
"""How many workers may die on one item before it counts as failed."""
_CORES_A_WORKER = 4
_PATIENCE_SECONDS = 60


class _Actor(logging.Handler):
    """The object that runs calls on a Ray worker. It returns its warnings with each result."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._warnings: list[str] = []
        for package in PACKAGES:
            logging.getLogger(package).addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._warnings.append(record.getMessage())

    async def release_number(self) -> str:
        return version("memeagent")

    async def run(self, call: "partial[Any]") -> tuple[Any, list[str]]:
        result = await (call() if inspect.iscoroutinefunction(call) else asyncio.to_thread(call))
        warnings, self._warnings = self._warnings, []
        return result, warnings


@dataclass
class _Worker:
    actor: Any
    alive: bool = True
    lock: threading.Lock = field(default_factory=threading.Lock)


class Cluster(ThreadPoolExecutor):
    """An executor that runs calls on Ray workers, with a thread waiting on each slot of a worker.

    Coroutine functions are run to their end.
    """

    def __init__(self, workers: int, slots: int, resources: dict[str, float]) -> None:
        super().__init__(workers * slots, "ray")
        self.workers, self.width = workers, workers * slots
        self._slots, self._resources = slots, resources
        self._free: SimpleQueue[_Worker] = SimpleQueue()
        self._started: list[_Worker] = []
        self._stopped: BaseException | None = None
        self._one_suspect = threading.Lock()
        for _ in range(workers):
            self._start()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._run, partial(fn, *args, **kwargs))

    def close(self) -> None:
        import ray

        self._stopped = CancelledError()
        for worker in self._started:
            ray.kill(worker.actor)
        self.shutdown(cancel_futures=True)

    def _start(self) -> None:
        """Start a worker. Its slots are offered only once it runs, so no item waits for it."""
        import ray

        options = {"scheduling_strategy": "SPREAD", **self._resources}
        worker = _Worker(cast(Any, ray.remote(_Actor)).options(**options).remote())
        self._started.append(worker)
        worker.actor.release_number.remote().future().add_done_callback(
            partial(self._admit, worker)
        )

    def _admit(self, worker: _Worker, answer: Future[str]) -> None:
        ours = version("memeagent")
        if not answer.exception() and answer.result() == ours:
            for _ in range(self._slots):
                self._free.put(worker)
            return
        worker.alive = False
        said = str(answer.exception() or f"it has {answer.result()}").strip().splitlines()[-1]
        problem = f"A Ray worker cannot start ({said}). Install memeagent {ours} on every node."
        if not any(other.alive for other in self._started):
            self._stopped = self._stopped or RoleFailed(problem)
        elif not self._stopped:
            warn_once(log, problem)

    def _take(self) -> _Worker:
        waited = 0
        while not self._stopped:
            with suppress(Empty):
                if (worker := self._free.get(timeout=1)).alive:
                    return worker
                continue
            if (waited := waited + 1) == _PATIENCE_SECONDS:
                warn_once(
                    log, "Waiting for room on the Ray cluster. `ray status` shows what holds it."
                )
        raise self._stopped

    def _run(self, call: "partial[Any]") -> Any:
        import ray
        from ray.exceptions import RayError, RayTaskError

        for deaths in range(TRIES):
            # An item that kills its worker must not take its neighbours with it every time.
            with self._one_suspect if deaths >= TRIES // 2 else nullcontext():
                worker = self._take()
                try:
                    result, warnings = ray.get(worker.actor.run.remote(call))
                except RayTaskError as error:
                    raise error.cause from None
                except RayError:
                    self._replace(worker)
                    continue
                finally:
                    self._free.put(worker)
            for warning in warnings:
                warn_once(log, warning)
            return result
        raise CallFailed(f"{TRIES} Ray workers died on this item. Check their memory.")

    def _replace(self, worker: _Worker) -> None:
        import ray

        with worker.lock:
            if worker.alive and not self._stopped:
                log.warning("A Ray worker died. Another takes over its work.")
                self._start()
                worker.alive = False
                ray.kill(worker.actor)


class _OwnOutput:
    """A stand-in for stdout that sends what other threads print to stderr.

    Ray's threads print to stdout, which is meant for results.
    """

    def __init__(self) -> None:
        self._stdout, self._thread = sys.stdout, threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        ours = threading.current_thread() is self._thread
        return getattr(self._stdout if ours else sys.stderr, name)


def share_out(
    nodes: list[dict[str, float]], workers: int | None, gpus: bool
) -> tuple[int, dict[str, float]]:
    """How many workers these nodes get, and what each reserves."""
    with_gpus = [node for node in nodes if gpus and node.get("GPU")]
    nodes = with_gpus or [node for node in nodes if node.get("CPU")]
    if not nodes:  # A cluster that scales up from nothing.
        return workers or 1, {"num_cpus": 1}
    room = [int(n["GPU"] if with_gpus else n["CPU"] // _CORES_A_WORKER) or 1 for n in nodes]
    count = workers or sum(room)
    crowding = math.ceil(count / sum(room))
    cores = min(n.get("CPU", 0) / places for n, places in zip(nodes, room, strict=True)) / crowding
    # Ray takes whole numbers, or fractions below one.
    resources = {"num_cpus": int(cores) or int(100 * cores) / 100}
    return count, resources | ({"num_gpus": int(100 / crowding) / 100} if with_gpus else {})


def _knock(address: str) -> None:
    """Raise at once if an address is malformed or unreachable. Ray would try for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.port:
        socket.create_connection((parts.hostname or "", parts.port), timeout=10).close()
    elif address not in ("auto", "local") and not parts.scheme:
        raise ValueError("give auto, or a host with its port")


@contextmanager
def open_cluster(settings: Settings, *, slots: int, gpus: bool) -> Iterator[Cluster]:
    """Connect to Ray, and yield an executor that runs `slots` items at once on each worker.

    With `gpus`, each worker gets a GPU if the cluster has any.
    """
    require("ray", "--ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    from ray.exceptions import AuthenticationError

    with redirect_stdout(cast(TextIO, _OwnOutput())):
        try:
            _knock(settings.ray or "")
            ray.init(settings.ray, log_to_driver=False, logging_level=logging.ERROR)
        except AuthenticationError as error:
            raise SetupError(
                f"The Ray cluster at {settings.ray} and this machine do not share a token. "
                "Copy the head's ~/.ray/auth_token here, and give both the same RAY_AUTH_MODE."
            ) from error
        except (OSError, ValueError, RuntimeError) as error:
            raise SetupError(
                f"No Ray cluster can be reached at {settings.ray} "
                f"({str(error).strip().splitlines()[0][:200]}). Start one with: ray start --head"
            ) from error
        try:
            nodes = [node["Resources"] for node in cast(Any, ray).nodes() if node["Alive"]]
            count, resources = share_out(nodes, settings.workers, gpus)
            log.info("Ray workers: %d.", count)
            cluster = Cluster(count, slots, resources)
            try:
                yield cluster
            finally:
                cluster.close()
        finally:
            # It prints the messages that it held back as repeats, from our own thread.
            with redirect_stdout(sys.stderr):
                ray.shutdown()
