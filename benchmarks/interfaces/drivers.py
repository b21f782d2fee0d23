"""The four interfaces, each driven from outside as its users drive it."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import httpx
from mcp import Client, StdioServerParameters, stdio_client

from benchmarks import data
from benchmarks.interfaces.features import SEARCH_FAILED, Row

PACKAGES = ("memeagent", "guides", "tracebuilder", "tooling")
TASK = "harmfulness"

_PROGRAM = """
import json, sys
import memeagent
print(flush=True)
for line in sys.stdin:
    function, argument, keywords = json.loads(line)
    getattr(memeagent, function)(argument, **keywords)
    print(flush=True)
"""


class Failed(Exception):
    """An interface did not do its work, so its time means nothing."""


def snapshot(checkout: Path, out: Path) -> Path:
    """Return a folder with a compiled copy of the checkout's code, named after its content.

    The checkout may then be read-only, or be edited during the run.
    """
    files = [file for package in PACKAGES for file in sorted((checkout / package).rglob("*"))]
    sources = [file for file in files if file.is_file() and file.suffix != ".pyc"]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sources))
    folder = out / digest.hexdigest()[:12]
    for package in PACKAGES:
        without = shutil.ignore_patterns("__pycache__")
        shutil.copytree(
            checkout / package, folder / "code" / package, ignore=without, dirs_exist_ok=True
        )
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "code"], check=True)
    return folder


@dataclass
class Interface(AsyncExitStack):
    """One interface of one snapshot. Inside `async with`, it is ready for work."""

    folder: Path
    settings: dict[str, object]

    def __post_init__(self) -> None:
        super().__init__()

    async def __aenter__(self) -> Self:
        self.log = self.enter_context((self.scratch() / "log").open("a+", errors="replace"))
        try:
            await self.open()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def open(self) -> None:
        """Start the process that serves the calls, and return when it is ready."""

    async def seconds(self, operation: str, rows: list[Row]) -> float:
        """Return how long an operation takes, without the tidying up after it."""
        async with AsyncExitStack() as self.afterwards:
            began = time.perf_counter()
            await getattr(self, operation)(rows)
            return time.perf_counter() - began

    async def start(self, rows: list[Row]) -> None:
        await self.afterwards.enter_async_context(type(self)(self.folder, self.settings))

    def environment(self, **more: object) -> dict[str, str]:
        """Return the variables that choose the code and the settings, and none of the user's."""
        dropped = ("MEMEAGENT_", "OPENAI_", "PYTHONDONTWRITEBYTECODE")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        settings = {"home": self.folder / "home", "offline": True} | self.settings | more
        own = {f"MEMEAGENT_{name.upper()}": str(value) for name, value in settings.items()}
        return kept | own | {"PYTHONPATH": str(self.folder / "code")}

    def scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory()))

    def table(self, rows: list[Row]) -> Path:
        return data.write_rows(self.scratch() / "rows.jsonl", rows)

    def failure(self, what: object) -> Failed:
        self.log.seek(0)
        return Failed(f"{what} failed in {self.folder}.\n{self.log.read()[-2000:]}")

    @asynccontextmanager
    async def python(
        self, *arguments: object, **settings: object
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *map(str, arguments),
            cwd=self.folder,
            env=self.environment(**settings),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()


class CommandLine(Interface):
    """Each call is a whole command, from its start to its exit."""

    async def run(self, *arguments: object, **settings: object) -> None:
        async with self.python("-m", "memeagent", *arguments, **settings) as process:
            await process.communicate(b"")
        if process.returncode:
            raise self.failure(f"memeagent {arguments[0]}")

    async def start(self, rows: list[Row]) -> None:
        await self.run("--help")

    async def show_guides(self, rows: list[Row]) -> None:
        await self.run("guides", "show")

    async def explain(self, rows: list[Row]) -> None:
        await self.run("explain", *(row["image"] for row in rows), "--json")

    async def detect(self, rows: list[Row]) -> None:
        await self.run("detect", *(row["image"] for row in rows), "--task", TASK, "--json")

    async def evaluate(self, rows: list[Row]) -> None:
        # In a home that it has used, an evaluation resumes.
        await self.run("eval", self.table(rows), "--json", home=self.scratch())

    async def text_search(self, rows: list[Row]) -> None:
        for row in rows:
            await self.run("library", "search", f"--text={row['text']}")

    async def image_search(self, rows: list[Row]) -> None:
        await self.run("library", "search", "--similar", "--image", *(row["image"] for row in rows))

    async def library_add(self, rows: list[Row], library: Path | None = None) -> None:
        await self.run(
            "library", "add", self.table(rows), library=library or self.scratch() / "new"
        )


class Python(Interface):
    async def open(self) -> None:
        self.process = await self.enter_async_context(self.python("-c", _PROGRAM))
        await self.wait_for("import memeagent")

    async def wait_for(self, what: str) -> None:
        if not await self.process.stdout.readline():
            raise self.failure(what)

    async def call(self, function: str, argument: Path, **keywords: object) -> None:
        line = json.dumps([function, argument, keywords], default=str)
        self.process.stdin.write(f"{line}\n".encode())
        await self.wait_for(f"memeagent.{function}")

    async def explain(self, rows: list[Row]) -> None:
        for row in rows:
            await self.call("explain", row["image"])

    async def detect(self, rows: list[Row]) -> None:
        for row in rows:
            await self.call("detect", row["image"], task=TASK)

    async def evaluate(self, rows: list[Row]) -> None:
        await self.call("evaluate", self.table(rows), home=self.scratch())


class Http(Interface):
    async def open(self) -> None:
        server = await self.enter_async_context(
            self.python("-m", "memeagent", "serve", "--port", 0)
        )
        if not (address := (await server.stdout.readline()).decode().strip()):
            raise self.failure("memeagent serve")
        client = httpx.AsyncClient(base_url=address, timeout=None, trust_env=False)
        self.client = await self.enter_async_context(client)

    async def explain(self, rows: list[Row]) -> None:
        for row in rows:
            reply = await self.client.post("/api/explain", content=row["image"].read_bytes())
            if reply.is_error:
                raise self.failure(f"POST explain ({reply.text})")


class Mcp(Interface):
    async def open(self) -> None:
        allowed = ["--allow", str(self.folder.parent), "--allow", str(data.folder())]
        command = StdioServerParameters(
            command=sys.executable,
            args=["-m", "memeagent", "mcp", *allowed],
            env=self.environment(),
            cwd=self.folder,
        )
        self.client = await self.enter_async_context(Client(stdio_client(command, self.log)))
        await self.client.list_tools()

    async def call(self, tool: str, **arguments: object) -> None:
        result = await self.client.call_tool(tool, arguments)
        if result.is_error or SEARCH_FAILED in result.content[0].text:
            raise self.failure(f"{tool} ({result.content[0].text})")

    async def explain(self, rows: list[Row]) -> None:
        for row in rows:
            await self.call("explain_meme", image=str(row["image"]))

    async def text_search(self, rows: list[Row]) -> None:
        for row in rows:
            await self.call("text_search", query=row["text"])

    async def image_search(self, rows: list[Row]) -> None:
        for row in rows:
            await self.call("image_search", image=str(row["image"]))

    async def crop(self, rows: list[Row]) -> None:
        for row in rows:
            await self.call("crop", image=str(row["image"]), box=[250, 250, 750, 750])


INTERFACES = {"Command line": CommandLine, "Python": Python, "HTTP": Http, "MCP": Mcp}
