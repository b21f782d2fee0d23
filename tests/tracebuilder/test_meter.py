"""Which outages a resumed run replays."""

from contextlib import closing

import pytest
from langchain_core.language_models import FakeListChatModel

from memeagent.models.callers import CallersModel
from tests.fakes.models import said
from tracebuilder.runtime.errors import Outage
from tracebuilder.runtime.journal import Journal, scope
from tracebuilder.runtime.meter import Meter


class Down(FakeListChatModel):
    def _call(self, *_, **__):
        raise ConnectionError("Down.")


UP, DOWN = FakeListChatModel(responses=["reply"]), Down(responses=[])


async def ask(meter, role, model, example):
    with scope(example, example=example):
        try:
            return (await meter.model(role, CallersModel.of(model)).reply(said("Explain."))).content
        except Outage:
            return "outage"


@pytest.mark.parametrize(
    ("replays", "replied", "finished", "resumed"),
    [
        (True, "judge", False, "reply"),
        (True, "agent", False, "outage"),
        (True, "judge", True, "outage"),
        (False, "agent", True, "reply"),
    ],
)
async def test_an_outage_is_replayed_only_if_the_run_went_on_without_the_call(
    tmp_path, replays, replied, finished, resumed
):
    with closing(Journal(tmp_path / "journal.sqlite")) as journal:
        first, second = Meter(replays_outages=replays), Meter(replays_outages=replays)
        with first.recording(journal):
            assert await ask(first, "agent", DOWN, "one") == "outage"
            assert await ask(first, replied, UP, "two") == "reply"
            if finished:
                first.journal_outages()

        with second.recording(journal):
            assert await ask(second, "agent", UP, "one") == resumed
            assert await ask(second, replied, DOWN, "two") == "reply"
