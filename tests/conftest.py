import gc
import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings

from tests.fakes.models import fake_models
from tests.fakes.tavily import KEY, fake_tavily
from tests.fakes.world import FACT, LESSON, World, draw
from tests.tooling.library.helpers import Models
from tracebuilder.runtime.errors import warn_once

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

TEST_DATA = os.environ.get("MEMEAGENT_TEST_DATA")
OUTSIDE_SETTINGS = ("MEMEAGENT_", "OPENAI_", "TAVILY_", "SERPAPI_", "JINA_", "LANGSMITH_")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"world", "head", "data"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # What the imports made lives for ever, and the collector need not walk it in every test.
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of real memes, which is not part of the repository."""
    if not TEST_DATA or not Path(TEST_DATA).is_dir():
        pytest.skip("set MEMEAGENT_TEST_DATA to the folder of real memes")
    return Path(TEST_DATA).resolve()


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, request):
    """Keep the developer's keys, settings and caches out, and every test on loopback."""
    for name in [name for name in os.environ if name.startswith(OUTSIDE_SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MEMEAGENT_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    warn_once.cache_clear()
    if request.node.get_closest_marker("models"):
        return
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        name = host.decode() if isinstance(host, bytes) else host
        assert name in (None, "localhost", "127.0.0.1", "::1"), f"a test tried to reach {name}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr("tracebuilder.runtime.retries.FIRST_WAIT", 0.001)
    monkeypatch.setattr("tooling.web.wiki.client.PAUSE", 0)
    monkeypatch.setattr("tooling.web.wiki.client.LAG_WAIT", 0)


@pytest.fixture
def quick_embedders(monkeypatch):
    """Stand-ins for DINOv2 and the sentence encoder."""
    return Models().install(monkeypatch.setattr)


@pytest.fixture
def web(monkeypatch):
    """A Tavily that knows one fact, turned on as a user would turn it on."""
    results = [{"title": "Lighthouse", "url": "https://facts.example/lighthouse", "content": FACT}]
    with fake_tavily(results) as server:
        monkeypatch.setenv("TAVILY_API_KEY", KEY)
        monkeypatch.setenv("MEMEAGENT_TAVILY_URL", server.url)
        yield server


@pytest.fixture
def meme(tmp_path):
    return draw(tmp_path / "meme.png", "meme")


@pytest.fixture
def world(tmp_path, web):
    """A `World` behind a running server."""
    world = World(tmp_path)
    with fake_models(world) as world.server:
        yield world


@pytest.fixture
def school(world):
    """The world, with a script for the baselines' learning calls."""
    advice = {"error": "Missed it.", "cause": "Haste.", "right_approach": "Look.", "lesson": LESSON}
    world.reflection = lambda chat: advice | {"tags": [{"bullet": 1, "tag": "helpful"}]}
    world.additions = lambda c: {
        "additions": [{"section": "odd", "text": LESSON}] * ("(empty)" in c.text)
    }
    world.text = lambda chat: "It searched, then guessed."
    world.lessons = lambda chat: {"lessons": [f"Odd objects: {LESSON}"]}
    world.operations = lambda chat: {"operations": [{"action": "add", "text": LESSON}]}
    return world
