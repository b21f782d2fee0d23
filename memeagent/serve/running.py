"""Starting and stopping the server."""

import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn

from memeagent.agent.agent import open_agent
from memeagent.models.defaults import default_concurrency
from memeagent.serve.app import create_app
from memeagent.serve.config import Config, address_of
from memeagent.serve.guard import Guard
from memeagent.serve.queue import RequestQueue
from memeagent.serve.review.opening import open_review
from memeagent.serve.review.routes import create_review_app
from memeagent.settings import Settings
from tracebuilder.runtime.errors import SetupError

log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(
        self, listener: socket.socket, app: Guard, config: Config, queue: RequestQueue | None = None
    ) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_graceful_shutdown=3,
                # The longest context fits in a query, even in Chinese.
                http="h11",
                h11_max_incomplete_event_size=2**17,
            )
        )
        self._listener, self._queue = listener, queue
        address = address_of(config.host)
        host = "localhost" if address and address.is_unspecified else config.host
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

    async def until_stopped(self) -> None:
        await self.serve([self._listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._queue:
            self._queue.close()
        await super().shutdown(sockets)


@asynccontextmanager
async def open_server(settings: Settings, config: Config) -> AsyncIterator[Server]:
    """The port is taken first, so that a port in use costs no loading of a model."""
    with _listen(config) as listener:
        if config.review:
            with open_review(config.review) as review:
                log.info("%s", review.progress)
                try:
                    yield Server(listener, create_review_app(review, config), config)
                finally:
                    if not review.is_done:
                        log.info("%s The same command resumes.", review.progress)
            return
        async with open_agent(settings) as agent:
            queue = RequestQueue(agent, default_concurrency(settings), config.queue)
            yield Server(listener, create_app(queue, config), config, queue)


def _listen(config: Config) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise SetupError(
            f"Cannot listen on {config.host}, port {config.port}: {cause}. "
            "Choose another --port or --host."
        ) from None
    # asyncio leaves this off for a socket that it did not make, and each reply then waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
