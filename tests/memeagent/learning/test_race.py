"""Several wordings of a lesson are screened and raced, and only one that wins is kept."""

from collections import Counter

import pytest

from tests.fakes.commands import run
from tests.fakes.world import FACT, LESSON, RIGHT, WRONG, World, fenced
from tests.memeagent.report.test_report import words_in

USELESS = "Take a deep breath before you begin."
PARTIAL = "Study whichever thing stands tallest."


def fates(world):
    return {edit.new: edit.fate for edit in world.history().edits}


def answer_with(world, is_right):
    """Have the agent search, unless it has a result already, and then answer."""

    def rollout(chat):
        if FACT not in chat.text:
            return World.rollout(world, chat)
        return {"explanation": RIGHT if is_right(world.meme(chat), chat.system) else WRONG}

    world.rollout = rollout


def test_the_best_of_several_wordings_wins(world):
    answer_with(world, lambda meme, told: LESSON in told or (PARTIAL in told and meme == "hard1"))
    world.lesson = lambda chat: world.teach(USELESS, PARTIAL, LESSON)

    world.adapt("--no-tracebuilder")

    assert fates(world) == {USELESS: "race", PARTIAL: "race", LESSON: "kept"}
    shared = world.files()["shared.md"].decode()
    assert LESSON in shared and USELESS not in shared and PARTIAL not in shared
    validated = [chat.system for chat in world.chats("rollout") if world.meme(chat) == "hard8"]
    assert not any(USELESS in told or PARTIAL in told for told in validated)


def test_a_useless_wording_loses_though_the_failures_that_it_cites_pass_by_luck(world):
    def is_right(meme, told):
        tries[meme] += 1
        return tries[meme] > 2  # The two rollouts of its group were unlucky.

    tries = Counter()
    answer_with(world, is_right)
    world.lesson = lambda chat: world.teach(USELESS)

    said = world.adapt("--no-tracebuilder").out

    (edit,) = world.history().edits
    assert edit.fate == "race" and "did not beat the guides without it: +0.00" in edit.detail
    assert "No edit won its race" in said and USELESS.encode() not in world.files()["shared.md"]


def test_a_wording_that_mends_the_failures_and_breaks_more_passes_loses(world):
    answer_with(world, lambda meme, told: meme.startswith("hard" if LESSON in told else "easy"))
    world.data = world.write("adapt", ["hard1", "easy1", "easy2", "easy3"])

    world.adapt("--no-tracebuilder")

    assert fates(world) == {LESSON: "race"}


@pytest.mark.parametrize(("changes", "calls_each"), [("answer", 1), ("calls", 2)])
def test_an_edit_to_the_answer_is_ranked_by_replays_of_one_call(world, web, changes, calls_each):
    answer_with(world, lambda meme, told: meme == "easy1" or LESSON in told)
    world.lesson = lambda chat: world.teach(USELESS, LESSON, changes=changes)

    world.adapt("--no-tracebuilder")

    chats = world.chats("rollout")
    losers = Counter(world.meme(chat) for chat in chats if USELESS in chat.system)
    assert losers == {"hard1": calls_each, "hard2": calls_each}
    in_full = {world.meme(chat) for chat in chats if LESSON in chat.system and chat.results}
    assert in_full >= {"easy1", "hard1", "hard2"} and fates(world)[LESSON] == "kept"


def test_a_wording_that_wins_only_in_replays_is_not_kept(world):
    def rollout(chat):
        is_replayed = FACT in chat.text and not chat.results
        return {"explanation": RIGHT} if is_replayed else World.rollout(world, chat)

    world.rollout, world.lesson = rollout, lambda chat: world.teach(USELESS, changes="answer")
    world.adapt("--no-tracebuilder")

    (edit,) = world.history().edits
    assert edit.fate == "race" and "did not beat" in edit.detail


def test_the_curator_sees_what_the_agent_did_under_the_wording_that_lost(world):
    def rollout(chat):
        if USELESS in chat.system:
            return {"explanation": "I am breathing."}
        return World.rollout(world, chat)

    wordings = iter([USELESS, LESSON])
    world.rollout, world.lesson = rollout, lambda chat: world.teach(next(wordings))
    world.adapt("--no-tracebuilder", "--epochs", "2")

    first, second = world.chats("Lesson")
    assert "worst rollout" not in first.text
    assert "Calls: none\nAnswer: I am breathing." in second.text.partition(USELESS)[2]


def test_a_wording_that_lost_to_a_better_one_is_not_held_against_its_lesson(world):
    answer_with(world, lambda meme, told: LESSON in told and meme != "hard4")
    world.data = world.write("adapt", ["hard1", "hard2", "hard3", "hard4"])
    world.lesson = lambda chat: world.teach(USELESS, LESSON)

    world.adapt("--no-tracebuilder", "--epochs", "2")

    assert USELESS not in world.chats("Lesson")[1].text


def test_what_a_kept_rule_is_worth_is_shown(world):
    world.adapt()

    worth = "In its race: +6.00 points on 3 examples"
    assert worth in run("guides", "show", "learned", "--origins").out
    assert worth in words_in(world.folder / "learned.run" / "report.html").partition(LESSON)[2]


def test_a_refused_rule_is_reworded_with_the_word_named_and_then_races(world):
    leaking = "Think of Quist before deciding."
    world.lesson = lambda chat: world.teach(leaking)
    world.rewording = lambda chat: {"text": LESSON}

    world.adapt()

    (asked,) = world.chats("Rewording")
    assert '"Quist"' in fenced("Why it was refused", asked.text)
    assert fates(world) == {leaking: "leak", LESSON: "kept"}


def test_a_rewording_that_is_refused_too_gets_no_other(world):
    world.lesson = lambda chat: world.teach("Think of Quist before deciding.")
    world.rewording = lambda chat: {"text": "Remember Marlowe at every turn."}

    world.adapt()

    assert len(world.chats("Rewording")) == 1 and [*fates(world).values()] == ["leak", "leak"]
    assert not any("Marlowe" in chat.system for chat in world.chats("rollout"))


def test_the_words_that_the_screening_model_blames_are_named_for_the_rewording(world):
    world.screening = lambda chat: {"reason": "Too near.", "leaks": True, "words": ["odd object"]}

    world.adapt()

    (asked,) = world.chats("Rewording")
    assert '"odd object"' in fenced("Why it was refused", asked.text)
