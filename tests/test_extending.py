"""A provider, an embedder or an optimizer is one file and one line, as the manual shows."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from memeagent.packages import PACKAGES
from tests.fakes.http import Reply, serve
from tests.fakes.models import calls, fake_models

ROOT = Path(__file__).parent.parent
FILES = re.findall(
    r"```python\n# (\S+)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text("utf-8"), re.S
)
LINES = {
    "tooling/web/providers": ("    ddgs.Ddgs,\n", "    acme.Acme,\n"),
    "tooling/embedders": ("    jina.Jina,\n", "    thumbnail.Thumbnail,\n"),
    "guides/optimizers": ('    "tf-grpo": grpo,\n', '    "prune": prune,\n'),
}

pytestmark = pytest.mark.slow


@pytest.fixture
def extended(tmp_path):
    """Runs the command line of a copy of the source, with the manual's three files in it."""
    copy = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package)
    for name, code in FILES:
        (copy / name).write_text(code, "utf-8")
        folder, module = name.removesuffix(".py").rsplit("/", 1)
        index, (last, new) = copy / folder / "__init__.py", LINES[folder]
        imports = f"from {folder.replace('/', '.')} import "
        text = index.read_text("utf-8").replace(imports, f"{imports}{module}, ")
        index.write_text(text.replace(last, last + new), "utf-8")

    def run(*arguments, **variables):
        command = [sys.executable, "-m", "memeagent", *map(str, arguments), "--json"]
        environment = os.environ | variables | {"PYTHONPATH": str(copy)}
        ran = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    return run


def test_a_provider_gets_its_settings_and_is_turned_on_by_its_key(extended, meme):
    found = {"results": [{"link": "https://a.example/", "title": "Frogs", "snippet": "Green."}]}
    script = [calls(("text_search", {"query": "frog"})), "A joke."]
    with serve(lambda request: Reply(found)) as acme, fake_models(script) as server:
        settings = {"ACME_API_KEY": "acme-key", "MEMEAGENT_ACME_URL": acme.url}
        answer = extended("explain", meme, "--base-url", server.base_url, **settings)

    assert [(s["origin"], s["title"]) for s in answer["sources"]] == [("acme", "Frogs")]
    assert acme.requests[0].headers["X-Key"] == "acme-key"


@pytest.mark.models
def test_an_embedder_fills_and_searches_a_library(extended, meme):
    extended("library", "add", meme, "--embedder", "thumbnail")

    assert [hit["id"] for hit in extended("library", "search", "--image", meme)["hits"]] == ["meme"]


def test_an_optimizer_is_estimated_and_run(extended, world):
    assert extended(*world.command("--method", "prune", "--dry-run"))["likely"]["agent"]["calls"]
    extended(*world.command("--method", "prune"))

    assert world.history().epochs[0].decision.pairs == 3
