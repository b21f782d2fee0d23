"""The gate within a run: further passes, and the summary."""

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
    passes = [history.baseline, *history.repeats, epoch.validation, *epoch.repeats, epoch.raced]
    recorded = sum(map(len, passes)) + sum(len(group.attempts) for group in epoch.groups)
    recorded += sum(bool(group.build and group.build.followed) for group in epoch.groups)
    assert epoch.decision.passes == 2
    assert recorded == len([chat for chat in twenty.chats("rollout") if not chat.results])


@pytest.mark.parametrize(
    ("guide", "section"), [("tools/text_search.md", "Planning"), ("shared.md", "Principles")]
)
def test_a_harmful_wording_does_not_take_the_good_one_with_it(world, guide, section):
    lesson = world.teach(HARM, guide=guide, section=section)
    lesson["wordings"] += world.teach(LESSON)["wordings"]
    world.lesson = lambda chat: lesson
    world.rollout = lambda c: answer(False) if HARM in c.system else World.rollout(world, c)
    summary = world.adapt("--json").json

    assert {edit.new: edit.fate for edit in world.history().edits} == {LESSON: "kept", HARM: "race"}
    assert (summary["validation"]["before"], summary["validation"]["after"]) == (6, 12)
    assert HARM.encode() not in b"".join(world.files().values())


def test_a_gain_is_shown_over_the_memes_that_were_scored_both_times(world):
    world.validation = world.write("four", ["easy7", "hard7", "hard8", "hard9"])

    def rollout(chat):
        if LESSON in chat.system and world.meme(chat) == "easy7":
            return completion(None, refusal="No.")
        helped = LESSON in chat.system and world.meme(chat) in ("hard1", "hard2", "hard8")
        return answer(helped or world.meme(chat).startswith("easy"))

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
        return answer(meme.startswith("easy") or (taught and meme != "hard9"))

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
    world.lesson = lambda chat: World.lesson(world, chat) | {"cases": []}
    world.adapt()

    assert [origin.examples for origin in world.history().origins()["shared.md"][LESSON]] == [()]
    assert "with no case cited" in words_in(write_report(world.folder / "learned"))


def test_the_curator_is_told_its_reader_and_what_became_of_its_rules(world):
    useless = "Count the circles before you search for anything at all."
    world.lesson = lambda chat: world.teach(useless if LESSON in chat.text else LESSON)
    world.rollout = lambda c: (
        answer(False) if c.results and world.meme(c) == "hard2" else World.rollout(world, c)
    )
    world.adapt("--epochs", 3)
    first, second, last = (chat.text for chat in world.chats("Lesson"))

    assert 'the model "fake-vl"' in first and "first actions: text_search 5." in first
    assert f"learned, and worth +3.0 points) {LESSON}" in second
    assert f"{useless} Outcome: it gained nothing" in last
