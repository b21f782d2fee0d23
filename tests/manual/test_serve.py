"""The commands of docs/serve.md run, and print what the page shows."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.fakes.commands import Ran, run
from tests.fakes.manual import ROOT, follow
from tests.fakes.models import fake_models

pytest.importorskip("fastapi")

pytestmark = pytest.mark.slow


def test_the_page(monkeypatch, capsys):
    addresses = {}

    def run_or_serve(*arguments):
        """Leave a server running on a free port, to which the page's later steps are sent."""
        if arguments[0] != "serve":
            return run(*arguments)
        command = [sys.executable, "-m", "memeagent", *arguments, "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        server = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        stack.callback(server.kill)
        address = addresses["http://127.0.0.1:8765"] = server.stdout.readline().strip()
        return Ran(0, address, server.stderr.readline())

    with fake_models(["It teases people who dread a call."]) as models, ExitStack() as stack:
        monkeypatch.setenv("MEMEAGENT_BASE_URL", models.base_url)
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        follow("docs/serve.md", capsys, addresses, run_or_serve)

    assert sum(chat.kind == "rollout" for chat in models.chats) == 2 + 10
