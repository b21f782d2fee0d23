"""The default loop when a role fails, two wordings coincide or the gate says no."""

import itertools

import memeagent
from tests.fakes.commands import run
from tests.fakes.models import calls, error
from tests.fakes.world import LESSON, RIGHT, WRONG, World, canary, draw

MANY = [f"hard{number}" for number in range(10, 20)]


def test_the_builders_thoughts_never_reach_an_agent_that_answers_from_its_steps(world, monkeypatch):
    def action(chat):
        if "worked example" not in chat.text:
            return {"action": {"name": "final_answer", "arguments": {"explanation": WRONG}}}
        if "Observation 1" in chat.text:
            return {"action": {"name": "final_answer", "arguments": {"answer": "done"}}}
        search = {"name": "text_search", "arguments": {"query": "lighthouse"}}
        return {"thought": f"I must reach {canary('hard1')}.", "action": search}

    monkeypatch.setenv("MEMEAGENT_PROMPTED_TOOLS", "1")
    world.action = action
    world.adapt()

    build = world.history().groups[0].build
    assert canary("hard1") in build.trace.steps[0].thought and build.followed.verdict
    agents = [chat for chat in world.chats("Action") if "worked example" not in chat.text]
    assert any("stands for guidance" in chat.text for chat in agents)
    assert all("zqv" not in chat.text for chat in agents)


def test_a_name_that_the_builder_took_from_the_reference_never_reaches_the_agent(world):
    world.plan = lambda chat: calls(("text_search", {"query": "Marlowe Quist"}))

    assert world.adapt("--json").json["traces_built"] == 2
    assert all("Quist" not in chat.text for chat in world.chats("rollout"))


def test_wordings_that_make_the_same_guides_are_raced_once(world):
    world.lesson = lambda chat: world.teach(LESSON, f"- {LESSON}")
    world.adapt("--concurrency", 16)
    first, made = world.history(), len(world.server.chats)
    world.adapt("--concurrency", 1)

    assert [edit.fate for edit in first.edits] == ["kept", "duplicate"]
    assert world.history().epochs == first.epochs and len(world.server.chats) == made


def test_an_outage_in_a_heat_does_not_count_against_the_wording(world):
    asked = set()

    def scores(chat):
        # The judge is down for the first right answer on each hard meme, until the heat has ended.
        in_heat = RIGHT in chat.text and "zqvhard" in chat.text and len(asked) <= 2
        return error(503, "Down") if in_heat else World.scores(world, chat)

    def rollout(chat):
        if LESSON in chat.system:
            asked.add(world.meme(chat))
        return World.rollout(world, chat)

    world.data = world.write("three", ["hard1", "hard2", "easy1"])
    world.scores, world.rollout = scores, rollout
    world.adapt("--concurrency", 64)

    (epoch,) = world.history().epochs
    assert sum(one.failure_kind == "outage" for one in epoch.raced.values()) >= 2
    assert [edit.fate for edit in epoch.edits] == ["kept"]


def test_a_failed_call_of_the_curator_is_no_sign_that_the_run_has_ceased_to_gain(world):
    turns = itertools.count()
    world.lesson = lambda chat: "Eh." if next(turns) < 6 else World.lesson(world, chat)
    world.adapt("--epochs", 4)

    assert [edit.fate for edit in world.history().edits] == ["failed"] * 3 + ["kept"]


def test_a_diagnosis_that_keeps_failing_stops_the_run_and_is_asked_for_again(world):
    world.data = world.write("many", MANY)
    world.finding = lambda chat: "Eh."

    assert "diagnosis failed 5 times in a row" in world.adapt(code=1).err
    del world.finding
    assert world.adapt("--json").json["failures"]["not_found"] == len(MANY)


def test_once_the_judge_is_mended_the_whole_batch_that_it_failed_is_judged(world):
    world.data = world.write("many", MANY)
    world.scores = lambda chat: "Eh." if "zqvhard1" in chat.text else World.scores(world, chat)

    assert "judge failed 5 times in a row" in world.adapt(code=1).err
    del world.scores
    assert world.adapt("--json").json["unscored"] == 0


def test_what_passed_only_under_guides_that_lost_at_the_gate_is_tried_again(world):
    memes = MANY[:6]
    world.data = world.write("six", memes)
    world.validation = world.write("easy", ["easy7", "easy8"])
    world.adapt("--epochs", 2, "--batch-size", 3)

    first, second = world.history().epochs
    assert not first.decision.keep and sum(bool(g.success(10)) for g in first.groups) == 3
    assert sorted(group.example for group in second.groups) == memes


def test_the_builder_may_search_in_full_for_the_picture_of_the_first_search(world, quick_embedders):
    run("library", "add", draw(world.folder / "brisket.png", "brisket"))
    world.plan = lambda chat: calls(("image_search", {"image": "meme"}))
    world.adapt()

    steps = world.history().groups[1].build.trace.steps
    assert [(step.round, step.tool) for step in steps] == [(0, "image_search"), (1, "image_search")]


def test_the_logs_that_are_left_when_the_effort_is_spent_are_read_and_the_run_ends(world):
    def notes(topic: str) -> str:
        """Read the notes."""
        return "Nothing."

    def log(number):
        turns = {"user": f"Logged {number}?", "assistant": "42"}
        return {"messages": [{"role": r, "content": text} for r, text in turns.items()], "score": 1}

    rows = [{"id": f"q{n}", "question": f"Price {n}?", "reference": "42"} for n in range(122)]
    memeagent.learn(
        agent=lambda tools, prompt: lambda question: "42",
        tools=[notes],
        examples=rows[2:],
        validation=rows[:2],
        logs=[log(number) for number in range(20)],
        judge=lambda _, answer, right: right in answer,
        base_url=world.server.base_url,
        effort="light",
        out="learned",
    )

    (epoch,) = world.history().epochs
    assert epoch.spent <= 90 and len(epoch.groups) == epoch.spent + 20
