"""Kills, resumes, caps and dead roles."""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from filelock import FileLock

from memeagent.starting_guides import load_guides
from tests.fakes.models import calls, completion, error
from tests.fakes.world import LESSON, World, fenced, scores

# A test run in the background would hand down its habit of ignoring Ctrl-C.
MAIN = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "from memeagent.cli import main; main()"
)
CONCURRENCY = 3
TWO_EPOCHS = ("--epochs", 2, "--batch-size", 2, "--concurrency", CONCURRENCY)


def interrupt(world, at_call, how, *options):
    """Run `adapt` in a process of its own, and signal it while this call is in flight."""
    count, started = itertools.count(1), []
    kinds = ["rollout", "scores", "finding", "needs", "plan", "draft", "checks"]
    kinds += ["lesson", "screening"]

    def tripwire(kind):
        def answer(chat):
            if next(count) == at_call:
                started[0].send_signal(how)
                started[0].wait(30)
            return getattr(World, kind)(world, chat)

        return answer

    for kind in kinds:
        setattr(world, kind, tripwire(kind))
    command = [sys.executable, "-c", MAIN, *map(str, world.command(*options))]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    started.append(subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True))
    said = started[0].communicate(timeout=120)[1]
    for kind in kinds:
        delattr(world, kind)
    return started[0].returncode, said


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_a_run_killed_at_five_points_ends_with_the_same_bytes(world):
    world.adapt(*TWO_EPOCHS, out="whole")
    needed = len(world.server.chats)
    world.server.chats.clear()

    kills = (2, 25, 20, 12, 25)
    for at_call in kills:
        assert interrupt(world, at_call, signal.SIGKILL, *TWO_EPOCHS)[0] == -signal.SIGKILL
        load_guides(world.folder / "learned")
    summary = world.adapt(*TWO_EPOCHS, "--json").json

    assert world.files() == world.files("whole")
    assert world.history().epochs == world.history("whole").epochs
    assert needed < len(world.server.chats) <= needed + len(kills) * CONCURRENCY
    assert summary["usage"]["calls"] >= len(world.server.chats)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_leaves_the_best_guides_so_far(world):
    world.adapt("--batch-size", 2, out="first")
    first_epoch = len(world.server.chats)

    code, said = interrupt(world, first_epoch + 3, signal.SIGINT, *TWO_EPOCHS)

    assert code == 130
    assert "The same command resumes" in said
    assert "Traceback" not in said
    assert LESSON in load_guides(world.folder / "learned").prompt()


def test_a_finished_run_repeats_no_model_or_tool_call(world, web, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_WEB_CACHE_HOURS", "0")
    first = world.adapt("--json").json
    made = len(world.server.chats), len(web.requests)

    assert world.adapt("--json").json == first
    assert (len(world.server.chats), len(web.requests)) == made


def test_identical_prompts_stay_separate_samples_when_replayed(world):
    numbers = itertools.count()
    world.rollout = lambda chat: f"Sample {next(numbers)}."
    for _ in range(2):
        world.adapt("--group-size", 4, "--no-early-stop")
        assert len({a.trace.answer for a in world.history().groups[0].attempts}) == 4


def test_the_order_in_which_calls_finish_changes_nothing(world):
    world.adapt(*TWO_EPOCHS, "--concurrency", 1, out="serial")
    chance = random.Random(0)
    for kind in ("rollout", "scores", "finding", "plan", "lesson", "screening"):
        usual = getattr(world, kind)
        setattr(world, kind, lambda c, usual=usual: time.sleep(chance.random() / 30) or usual(c))
    world.adapt(*TWO_EPOCHS, "--concurrency", 16)

    assert world.files() == world.files("serial")
    assert world.history().epochs == world.history("serial").epochs


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (("--group-size", 3), "group_size was 2 and is now 3"),
        (("--judge-model", "other"), "judge was fake-vl and is now other"),
        (("--offline",), "web was"),
    ],
)
def test_changed_settings_are_refused_by_name(world, options, named):
    world.adapt()
    before = len(world.server.chats)

    assert named in world.adapt(*options, code=2).err
    assert len(world.server.chats) == before


def test_changed_data_is_refused_by_row_and_fresh_keeps_the_old_run(world):
    world.adapt()
    world.data.write_text(world.data.read_text().replace("caption of hard2", "new words"))

    assert "the data changed at hard2" in world.adapt(code=2).err
    world.adapt("--fresh")
    assert (world.folder / "learned.run" / "earlier-1" / "journal.sqlite").exists()


def test_two_processes_cannot_share_a_run(world):
    (world.folder / "learned.run").mkdir()
    with FileLock(world.folder / "learned.run" / "lock"):
        assert "Another process" in world.adapt(code=2).err
    assert not world.server.chats


def test_guides_edited_by_hand_are_not_lost(world):
    world.adapt()
    (world.folder / "learned" / "shared.md").write_text("- My own rule.\n")
    (world.folder / "learned" / "NOTES.txt").write_text("mine")
    world.adapt()

    (backup,) = (world.folder / "learned.run").glob("replaced-*")
    assert "My own rule." in load_guides(backup).prompt()
    assert world.files()["NOTES.txt"] == b"mine"


def test_a_folder_of_other_things_is_not_written_to(world):
    assert "other things than guides" in world.adapt(out=".", code=2).err


@pytest.mark.parametrize("cap", [1, 12, 31, 50, 65])
def test_the_cap_on_calls_is_hard_and_a_raised_cap_goes_on(world, cap):
    summary = world.adapt("--max-calls", cap, "--concurrency", 16, "--json").json

    assert len(world.server.chats) == summary["usage"]["calls"] == cap
    assert "cap on calls" in summary["stopped"]
    assert load_guides(world.folder / "learned") == load_guides()

    world.adapt("--max-calls", 1000)
    resumed = len(world.server.chats)
    world.adapt(out="whole")
    assert world.files() == world.files("whole")
    assert len(world.server.chats) == 2 * resumed


def test_retries_count_against_the_cap(world):
    turns = itertools.count()
    world.rollout = lambda c: (
        error(429, "Slow down") if next(turns) % 2 else World.rollout(world, c)
    )
    world.adapt("--max-calls", 15)

    assert len(world.server.chats) <= 15


def costly(world):
    def reply(kind):
        def answer(chat):
            given = getattr(World, kind)(world, chat)
            given = completion(json.dumps(given)) if isinstance(given, dict) else given
            given.body["usage"] = {"prompt_tokens": len(chat.text) // 4, "completion_tokens": 2000}
            return given

        return answer

    world.rollout, world.scores = reply("rollout"), reply("scores")


def test_the_cap_on_tokens_is_never_passed(world):
    costly(world)
    summary = world.adapt("--max-tokens", 40_000, "--concurrency", 16, "--json").json

    assert (
        30_000 < summary["usage"]["prompt_tokens"] + summary["usage"]["completion_tokens"] <= 40_000
    )
    assert "cap on tokens" in summary["stopped"]


def test_the_cap_on_money_needs_prices_and_is_never_passed(world):
    costly(world)
    assert "--price" in world.adapt("--max-cost", 1, code=2).err

    summary = world.adapt("--max-cost", 1, "--price", "10/40", "--json").json
    assert 0.8 < summary["usage"]["cost"] <= 1


def test_a_dry_run_calls_nothing_and_bounds_the_real_one(world):
    estimate = world.adapt("--dry-run", "--price", "1/2", "--json").json

    assert not world.server.requests
    assert not (world.folder / "learned").exists()
    assert 0 < estimate["likely"]["total"]["cost"] < estimate["worst"]["total"]["cost"]
    assert "Nothing was called" in world.adapt("--dry-run").out
    world.adapt()
    for role, usage in world.history().usage.items():
        assert usage.calls <= estimate["worst"][role]["calls"]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (error(429, "You exceeded your quota", type="insufficient_quota"), "billing"),
        (error(503, "Down"), "judge has stopped answering"),
    ],
)
def test_a_dead_judge_stops_the_run_and_it_resumes_whole(world, reply, said):
    world.data = world.write("many", [f"hard{number}" for number in range(10, 30)])
    world.adapt(out="whole")
    world.server.chats.clear()
    verdicts = itertools.count()
    world.scores = lambda chat: World.scores(world, chat) if next(verdicts) < 5 else reply

    assert said in world.adapt("--concurrency", 1, code=1).err
    assert Counter(chat.kind for chat in world.server.chats)["rollout"] < 30

    del world.scores
    assert world.adapt("--json").json["unscored"] == 0
    assert world.history().epochs == world.history("whole").epochs


def test_a_judge_that_never_makes_sense_stops_the_run_before_an_epoch(world):
    world.scores = lambda chat: "Hard to say."

    assert "No validation example was answered and judged" in world.adapt(code=1).err
    assert not world.history().epochs
    del world.scores
    assert world.adapt("--json").json["edits_kept"] == 1


def test_a_judge_that_stops_making_sense_stops_the_run(world):
    world.data = world.write("many", [f"hard{number}" for number in range(10, 30)])
    world.scores = lambda c: (
        "Eh." if "hard1" in c.text or "hard2" in c.text else World.scores(world, c)
    )

    assert "judge failed 5 times in a row" in world.adapt("--concurrency", 1, code=1).err


THINKS_TOO_LONG = completion("", finish="length", reasoning="Hmm.")


@pytest.mark.parametrize(("kind", "who"), [("lesson", "curator"), ("checks", "verifier")])
def test_a_teacher_that_never_answers_stops_the_run_with_the_remedy(world, kind, who):
    setattr(world, kind, lambda chat: THINKS_TOO_LONG)
    world.screening = lambda chat: {"leaks": True}
    said = world.adapt("--epochs", 5, code=1).err

    assert f"{who} failed 5 times" in said
    assert "max_reply_tokens" in said


def test_a_cut_off_reply_is_asked_for_again_once_the_limit_is_raised(world):
    world.lesson = lambda c: (
        THINKS_TOO_LONG if c.body["max_tokens"] < 9000 else World.lesson(world, c)
    )

    assert "max_reply_tokens" in world.adapt().out
    assert world.adapt("--max-reply-tokens", 9000, "--json").json["edits_kept"] == 1


def test_discarded_replies_count_even_where_the_server_reports_no_usage(world):
    looping = completion("ha " * 2000, finish="length")
    del looping.body["usage"]
    world.rollout = lambda chat: looping
    summary = world.adapt("--max-tokens", 15_000, "--json").json

    assert "cap on tokens" in summary["stopped"]
    assert len(world.chats("rollout")) <= 3


def test_half_a_surrogate_pair_in_any_reply_harms_nothing(world):
    def rollout(chat):
        if chat.results:
            return '{"explanation": "Funny \\ud83d face."}'
        return calls(("text_search", '{"query": "\\ud83d"}'))

    world.rollout = rollout
    world.scores = lambda chat: json.dumps(scores(1) | {"story_reason": "\ud83d"})

    assert world.adapt("--json").json["unscored"] == 0


def test_a_small_window_never_hides_part_of_a_rule_from_the_screen(world, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_CONTEXT_TOKENS", "1024")
    rule = f"{LESSON} {'Then look again. ' * 20}The end."
    facts = " ".join(f"fact {number}" for number in range(200))
    world.data.write_text(world.data.read_text().replace("Known fact", facts))
    world.lesson = lambda chat: world.teach(rule)
    world.adapt()

    (screening,) = world.chats("Screening")
    assert "…" in screening.text
    assert fenced("The rule", screening.text) == rule


def test_a_lone_word_is_never_kept_as_a_rule(world):
    world.lesson = lambda chat: world.teach("Principles")
    world.adapt()

    assert {edit.fate for edit in world.history().edits} == {"failed"}


@pytest.mark.slow
def test_races_that_caps_cut_short_end_as_unbroken_ones_at_any_concurrency(world):
    def rollout(chat):
        is_beyond_help = chat.results and world.meme(chat) in ("hard11", "hard14")
        return "No idea." if is_beyond_help else World.rollout(world, chat)

    wordings = ("Answer in haste.", LESSON, f"{LESSON} Ask what its maker could have meant by it.")
    world.lesson = lambda chat: world.teach(*wordings, changes="answer")
    world.data = world.write("many", ["easy1", *(f"hard{number}" for number in range(10, 17))])
    world.rollout, options = rollout, ("--epochs", 2, "--batch-size", 3)
    world.adapt(*options, "--concurrency", 1, out="whole")
    needed = len(world.server.chats)

    for cap, concurrency in zip(range(30, needed + 30, 30), itertools.cycle([16, 2]), strict=False):
        world.adapt(*options, "--max-calls", cap, "--concurrency", concurrency)

    assert len(world.chats("Lesson")) >= 4 and len(world.server.chats) == 2 * needed
    assert world.files() == world.files("whole")
    assert world.history().epochs == world.history("whole").epochs
