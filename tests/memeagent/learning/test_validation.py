"""The gate within a run: further passes, saving the good edits of a lost epoch, and the summary."""

from collections import Counter

import pytest

from memeagent.report import write_report
from tests.fakes.models import completion, error
from tests.fakes.world import LESSON, RIGHT, WRONG, World
from tests.memeagent.report.test_report import words_in

HARM = "Never trust a search, and answer from the colours alone."
HELD = [f"hard{number}" for number in range(100, 120)]


@pytest.fixture
def twenty(world):
    world.validation = world.write("twenty", HELD)
    return world


def answer(right):
    return {"explanation": RIGHT if right else WRONG}


def close_call(world):
    """The lesson helps two memes and harms one in the first pass, and helps all in the second."""
    seen = Counter()

    def rollout(chat):
        if (meme := world.meme(chat)) not in HELD:
            return World.rollout(world, chat)
        taught = LESSON in chat.system
        seen[meme, taught] += 1
        return answer(meme in HELD[:2] or seen[meme, taught] > 1 if taught else meme == HELD[2])

    world.rollout = rollout
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--concurrency", 64], ["--concurrency", 1]])
def test_a_clear_result_takes_one_pass(twenty, flags):
    twenty.adapt(*flags)

    (epoch,) = twenty.history().epochs
    assert epoch.decision.keep and not epoch.repeats and not twenty.history().repeats
    firsts = [c for c in twenty.chats("rollout") if not c.results and LESSON not in c.system]
    assert sum(twenty.meme(chat) == HELD[0] for chat in firsts) == 1
    made = len(twenty.server.chats)
    twenty.adapt(*flags)
    assert len(twenty.server.chats) == made


@pytest.mark.slow
def test_a_run_that_stops_before_the_starting_guides_are_scored_reports_and_resumes(twenty):
    twenty.data = twenty.write("many", [f"hard{number}" for number in range(10, 20)])
    twenty.adapt("--max-calls", 10_000, out="whole")
    twenty.needs = lambda chat: error(401, "Wrong key")
    twenty.adapt("--concurrency", 2, code=1)

    assert twenty.history().epochs and not twenty.history().baseline
    assert "Nothing has been learned yet" in words_in(twenty.folder / "learned.run/report.html")
    del twenty.needs
    twenty.adapt()
    assert twenty.files() == twenty.files("whole")
    assert twenty.history().baseline == twenty.history("whole").baseline


@pytest.mark.slow
def test_a_close_result_gets_another_pass_on_both_sides_and_resumes_without_a_call(twenty):
    seen = close_call(twenty)
    summary = twenty.adapt("--json").json

    decision = twenty.history().epochs[0].decision
    assert (decision.keep, decision.passes, set(seen.values())) == (True, 2, {2})
    assert summary["validation"]["after"] - summary["validation"]["before"] == pytest.approx(
        decision.gain
    )
    made = len(twenty.server.chats)
    assert twenty.adapt("--json").json == summary and len(twenty.server.chats) == made
    assert "beyond noise" in words_in(write_report(twenty.folder / "learned"))


@pytest.mark.slow
def test_a_greedy_agent_is_not_asked_the_same_again(twenty, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_TEMPERATURE", "0")
    seen = close_call(twenty)
    twenty.adapt()

    assert not twenty.history().epochs[0].decision.keep and set(seen.values()) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 64])
def test_every_rollout_that_is_paid_for_is_in_the_history(twenty, concurrency):
    close_call(twenty)
    twenty.adapt("--concurrency", concurrency, "--batch-size", 1, "--group-size", 8)

    history = twenty.history()
    (epoch,) = history.epochs
    passes = [
        history.baseline,
        *history.repeats,
        epoch.validation,
        *epoch.repeats,
        epoch.last_trial,
    ]
    recorded = sum(map(len, passes)) + sum(len(group.attempts) for group in epoch.groups)
    assert epoch.decision.passes == 2
    assert recorded == len([chat for chat in twenty.chats("rollout") if not chat.results])


@pytest.mark.slow
@pytest.mark.parametrize("harmful_guide", ["the guide to `text_search`", "the shared guide"])
def test_the_good_edit_of_a_harmful_epoch_is_saved(twenty, harmful_guide):
    def rollout(chat):
        if not chat.results:
            return World.rollout(twenty, chat)
        # The harm shows only on the validation data, so that no trial catches it.
        harmed = HARM in chat.system and twenty.meme(chat) in HELD
        return answer(not harmed and (LESSON in chat.system or twenty.meme(chat) in HELD[:10]))

    def proposal(chat):
        if f"You edit {harmful_guide}" in chat.text and "the shared" not in harmful_guide:
            return twenty.add(HARM, "Planning")
        if (
            "the shared" in harmful_guide
            and "You edit the shared" in chat.text
            and LESSON in chat.text
        ):
            return twenty.add(HARM)
        return World.proposal(twenty, chat)

    twenty.rollout, twenty.proposal = rollout, proposal
    summary = twenty.adapt("--batch-size", 2, "--json").json

    (epoch,) = twenty.history().epochs
    assert {e.new: e.fate for e in epoch.edits if e.fate in ("kept", "gate")} == {
        LESSON: "kept",
        HARM: "gate",
    }
    assert (summary["validation"]["before"], summary["validation"]["after"]) == (7.5, 12)
    assert "alone" in epoch.decision.reason and epoch.other_decisions[0].harmful
    assert len(epoch.other_passes) == len(epoch.other_decisions)
    assert HARM.encode() not in b"".join(twenty.files().values())


def test_a_gain_is_shown_over_the_memes_that_were_scored_both_times(world):
    world.validation = world.write("four", ["easy7", "hard7", "hard8", "hard9"])

    def rollout(chat):
        if LESSON in chat.system and world.meme(chat) == "easy7":
            return completion(None, refusal="No.")
        return answer(
            world.meme(chat).startswith("easy")
            or (LESSON in chat.system and world.meme(chat) == "hard8")
        )

    world.rollout = rollout
    printed = world.adapt().out
    page = words_in(write_report(world.folder / "learned"))

    assert "3.00 → 6.00 of 15, n = 3, 1 unscored" in printed
    assert "3.00 → 6.00 of 15, n = 3, 1 unscored" in page and "6.00 against 3.00" in page
    for text in (printed, page):
        assert "score +3.00 of 15 against the starting ones, untested against noise" in text


def test_guides_gain_nothing_by_making_the_agent_ramble_on_a_meme(world):
    def rollout(chat):
        meme, taught = world.meme(chat), LESSON in chat.system
        if taught and meme == "easy8":
            return completion('{"explanation": "It is, it is', finish="length")
        return answer(meme.startswith("easy") or (taught and meme == "hard8"))

    world.rollout = rollout
    world.adapt()

    decision = world.history().epochs[0].decision
    assert (decision.keep, decision.gain, decision.pairs) == (False, -1, 3)


def test_a_run_that_was_capped_before_its_gate_claims_nothing(world):
    assert "Nothing has been learned yet" in world.adapt("--max-calls", 14).out

    page = words_in(write_report(world.folder / "learned"))
    assert "Nothing has been learned yet" in page and "→" not in page


def test_the_cost_is_in_the_summary_and_says_what_it_leaves_out(world):
    assert (
        "without the curator" in world.adapt("--price", "1000/2000", "--curator-model", "other").out
    )

    page = words_in(write_report(world.folder / "learned"))
    assert page.index("without the curator") < page.index("Epochs", page.index("Model calls"))
    assert "the cost is partial" in page


def test_a_rule_that_cites_no_case_is_credited_to_none(world):
    world.proposal = lambda chat: World.proposal(world, chat) | {"cases": []}
    world.adapt()

    assert [origin.examples for origin in world.history().origins()["shared.md"][LESSON]] == [()]
    assert "with no case cited" in words_in(write_report(world.folder / "learned"))


def test_the_curator_is_told_its_reader_and_what_became_of_its_rules(world):
    useless = "Count the circles before you search for anything at all."
    world.adapt("--epochs", 1, "--batch-size", 2, out="first")
    first, second = (c.text for c in world.chats("Proposal") if "You edit the shared" in c.text)

    assert 'the model "fake-vl"' in first and "Their first actions: text_search 3." in first
    assert f"learned earlier) {LESSON}" in second

    world.server.chats.clear()
    world.proposal = lambda c: (
        world.add(useless) if f"learned earlier) {LESSON}" in c.text else World.proposal(world, c)
    )
    world.adapt("--epochs", 3)
    last = [c.text for c in world.chats("Proposal") if "You edit the shared" in c.text][-1]

    assert f"did not rise:\n- {useless}" in last
