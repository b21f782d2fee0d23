"""A search that is down is never scored or learned from."""

from contextlib import contextmanager

import pytest

from tests.fakes.commands import run
from tests.fakes.http import Reply
from tests.fakes.models import calls
from tests.fakes.tavily import fake_tavily
from tests.fakes.world import World
from tooling.web.providers.tavily import Tavily
from tracebuilder.runtime.errors import SearchError


@contextmanager
def down(monkeypatch, when=lambda query: True):
    async def search(self, query, *more, real=Tavily.search, **options):
        if when(query):
            raise SearchError("status 500")
        return await real(self, query, *more, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Tavily, "search", search)
        yield


def evaluate(world, code=0):
    return run("eval", world.data, "--base-url", world.server.base_url, "--json", code=code)


@pytest.fixture
def own_queries(world):
    world.rollout = lambda c: (
        World.rollout(world, c) if c.results else calls(("text_search", {"query": world.meme(c)}))
    )
    return world


def test_eval_leaves_a_rollout_that_met_an_outage_unscored(own_queries, monkeypatch):
    with down(monkeypatch, lambda query: query == "easy1"):
        summary = evaluate(own_queries).json

    assert (summary["unscored"], summary["failures"]) == (1, {"outage": 1})


@pytest.mark.parametrize("command", ["eval", "adapt"])
def test_a_lasting_outage_stops_the_run_and_it_resumes_whole(world, monkeypatch, command):
    go = (
        (lambda code: evaluate(world, code))
        if command == "eval"
        else lambda code: world.adapt("--json", code=code)
    )
    with fake_tavily(failures=[Reply("", 500)] * 99) as broken, monkeypatch.context() as patch:
        patch.setenv("MEMEAGENT_TAVILY_URL", broken.url)
        said = go(1).err

    assert "text_search has stopped answering" in said and "status 500" in said
    assert not world.chats("Scores") and not world.chats("Proposal")
    assert go(0).json["unscored"] == 0


@pytest.mark.slow
def test_adapt_learns_nothing_from_an_outage_and_makes_the_rollout_again(own_queries, monkeypatch):
    with down(monkeypatch, lambda query: query == "hard1"):
        summary = own_queries.adapt("--json").json

    assert (summary["unscored"], summary["all_failure_groups"], summary["gaps"]) == (2, 1, [])
    assert all("hard1" not in chat.text for chat in own_queries.chats("Proposal"))
    assert own_queries.adapt("--json").json["unscored"] == 0


def test_an_empty_result_is_no_outage(world, monkeypatch):
    with fake_tavily([]) as empty:
        monkeypatch.setenv("MEMEAGENT_TAVILY_URL", empty.url)
        assert evaluate(world).json["unscored"] == 0


def test_explain_goes_on_without_the_search(world, monkeypatch):
    with down(monkeypatch):
        answer = run(
            "explain", world.folder / "easy1.png", "--base-url", world.server.base_url, "--json"
        ).json

    assert answer["explanation"] and "failed" in answer["steps"][0]["result"]


@pytest.mark.slow
def test_a_builder_whose_search_is_down_has_no_evidence_and_reports_no_gap(
    own_queries, monkeypatch
):
    with down(monkeypatch, lambda query: query == "lighthouse"):
        summary = own_queries.adapt("--json").json

    assert (summary["traces_built"], summary["gaps"]) == (0, [])
    assert not own_queries.chats("Draft")
