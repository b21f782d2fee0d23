"""The benchmark of the verifier, against the scripted server."""

import re
from collections import Counter
from pathlib import Path

import pytest

from benchmarks import planted_claims, verifier
from tests.fakes.models import error, fake_models
from tests.fakes.world import fenced
from tooling.hits import Found, Hit
from tracebuilder.verifier import citation_faults


class Villagers:
    """Stands in for the library: it finds the villager that it is asked for, and the next four."""

    has_words = has_pictures = True
    has_web_pictures, web = False, None

    def __init__(self):
        entries = planted_claims.data.rows("villagers/library/entries")
        self.hits = [Hit(**{k: e[k] for k in ("id", "title", "text", "entity")}) for e in entries]

    async def search_words(self, query, **_):
        first = [f"{hit.title} villager" for hit in self.hits].index(query)
        return Found([*self.hits, *self.hits][first : first + 5], [])

    async def in_full(self, id):
        return None


@pytest.fixture
async def cases(data, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_TEST_DATA", str(data))
    monkeypatch.setattr(planted_claims, "MEMES", 0)
    cases = await planted_claims.make_cases(Villagers(), seed=0)
    Path("out").mkdir()
    Path("out/cases-0.json").write_bytes(verifier.CASES.dump_json(cases))
    return cases


def test_each_kind_has_as_many_true_claims_as_false_and_every_quote_is_real(cases):
    true, false = (Counter(c.kind for c in cases if c.is_true == t) for t in (True, False))

    assert true == false and (len(true), true.total()) == (5, 34)
    assert len({case.task.id for case in cases}) == len(cases)
    assert not any(citation_faults(case.trace) for case in cases)


def test_it_prints_both_rates_leaves_out_an_outage_and_resumes(cases, capsys):
    truth = {case.trace.answer: case.is_true for case in cases}
    down = [next(answer for answer, is_true in truth.items() if not is_true)]

    def script(chat):
        if (answer := fenced("The answer", chat.text)) in down:
            return error(503, "Down")
        return {"checks": [{"claim": 1, "supported": truth[answer]}]}

    with fake_models(script) as server:
        verifier.main([server.base_url, "--out", "out"])
        first = capsys.readouterr().out
        down.clear()
        server.chats.clear()
        verifier.main([server.base_url, "--out", "out"])

    assert re.search(r"All \| 33 of 33 .* 0 of 34 .*\n1 could not be checked", first)
    assert "| All | 34 of 34 (100%) | 0 of 34 (0%) |" in capsys.readouterr().out
    assert len(server.chats) == 1
