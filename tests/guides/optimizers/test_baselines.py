"""ACE, Training-Free GRPO, ICL and the ablations, on the same harness."""

import pytest

from benchmarks import paper
from memeagent.starting_guides import load_guides
from tests.fakes.commands import run
from tests.fakes.world import FACT, LESSON, RIGHT, World, canary, scores


def learned(world):
    return load_guides(world.folder / "learned").shared.sections


def test_ace_learns_one_example_at_a_time_and_counts_its_bullets(school):
    summary = school.adapt("--method", "ace", "--json").json

    assert learned(school)["Playbook: other"] == (LESSON,)
    assert [len(group.attempts) for group in school.history().groups] == [1, 1, 1]
    assert "helpful 2, harmful 0" in school.chats("Additions")[-1].text
    assert (summary["validation"]["after"], summary["traces_built"]) == (12, 0)


def test_ace_tries_again_with_its_reflection_which_never_ships(school):
    school.rollout = lambda chat: RIGHT if "Missed it. Look." in chat.system else "No idea."
    school.adapt("--method", "ace", "--group-size", 4)

    assert [len(group.attempts) for group in school.history().groups] == [2, 2, 2]
    assert len(school.chats("Reflection")) == 3
    assert load_guides(school.folder / "learned") == load_guides()


def test_grpo_summarises_every_rollout_and_merges_once_a_batch(school):
    school.adapt("--method", "tf-grpo")

    assert learned(school)["Experiences"] == (LESSON,)
    assert (len(school.chats("text")), len(school.chats("Lessons"))) == (6, 3)
    assert len(school.chats("Operations")) == 3 + 1
    assert "reward 0.20" in "".join(chat.text for chat in school.chats("Lessons"))


@pytest.mark.parametrize(("method", "kind"), [("ace", "Reflection"), ("tf-grpo", "text")])
def test_a_baselines_teacher_reads_the_fact_in_a_result(school, method, kind):
    school.rollout = lambda chat: World.rollout(school, chat)

    school.adapt("--method", method)

    assert FACT in school.chats(kind)[0].text


def test_grpo_drops_groups_without_any_reward_and_an_incomplete_batch(school):
    school.scores = lambda chat: scores(0)
    school.adapt("--method", "tf-grpo", "--batch-size", 2)

    assert len(school.history().groups) == 2
    assert not school.chats("Lessons")


def test_grpo_applies_its_operations_by_the_published_rules_and_is_not_gated(school):
    first = [{"action": "add", "text": text} for text in ("Be brief.", "Name the target.", " ")]
    second = [
        {"action": "update", "id": 1, "text": "Never applied."},
        {"action": "delete", "id": 1},
        {"action": "update", "id": 2, "text": "Say who is mocked."},
        {"action": "update", "id": 9, "text": "Check the corners."},
        {"action": "delete", "id": 9},
    ]
    school.operations = lambda chat: {"operations": first if "(none yet)" in chat.text else second}
    school.adapt("--method", "tf-grpo", "--epochs", 2)

    assert learned(school)["Experiences"] == ("Say who is mocked.", "Check the corners.")


@pytest.mark.parametrize("method", ["ace", "tf-grpo"])
def test_baselines_are_screened_unless_the_paper_is_followed(school, method):
    leak = f"{LESSON} Think of {canary('hard1')}."
    school.additions = lambda chat: {"additions": [{"section": "strategies", "text": leak}]}
    school.operations = lambda chat: {"operations": [{"action": "add", "text": leak}]}
    school.adapt("--method", method)
    school.adapt("--method", method, "--preset", "paper", out="paper")

    assert b"zqv" not in school.files()["shared.md"]
    assert b"zqv" in school.files("paper")["shared.md"]


def test_the_ablations_leave_out_what_they_name(world):
    summary = world.adapt("--no-tracebuilder", "--no-tool-guides", "--json").json

    assert (summary["all_failure_groups"], summary["traces_built"]) == (2, 0)
    assert not world.chats("Needs")
    assert set(world.files()) == {"shared.md", "guides.json"}


def test_icl_shows_the_same_adaptation_memes_before_every_query(world):
    chosen = world.adapt("--method", "icl", "--json").json["memes"]
    options = ("--base-url", world.server.base_url, "--method", "icl")
    run("eval", world.validation, *options, "--demonstrations", "learned")

    assert sorted(chosen) == ["easy1", "hard1", "hard2"]
    openings = {str(chat.messages[:7]) for chat in world.chats("rollout")}
    assert len(openings) == 1
    assert all(canary(name) in next(iter(openings)) for name in chosen)
    assert (
        "Every meme is one"
        in run("eval", world.data, *options, "--demonstrations", "learned", code=2).err
    )
    assert "reference answers" in run("guides", "export", "learned", code=2).err


def test_one_command_makes_every_table_of_the_paper(school, monkeypatch, capsys):
    monkeypatch.setenv("MEMEAGENT_BASE_URL", school.server.base_url)
    monkeypatch.setattr(paper, "memeagent", lambda *arguments: run(*arguments, "--json").json)
    test = school.write("test", ["hard20", "hard21"])
    sizes = ["--epochs", "1", "--group-size", "2", "--group-sizes", "1", "--data-sizes", "2"]
    arguments = [*map(str, (school.data, school.validation, test)), *sizes, "--curators", "small"]
    paper.main(arguments)
    printed, spent = capsys.readouterr().out, len(school.server.chats)

    totals = {
        line.split("|")[1].strip(): line.split("|")[-3]
        for line in printed.split("\n")
        if "|" in line
    }
    assert totals["ReAct"].startswith(" 3.00")
    for label in ("MemeMind", "ACE", "TF-GRPO", "G = 1", "2 memes", "Curator small"):
        assert totals[label].startswith(" 12.00")
    assert {"ICL", "No TraceBuilder", "No per-tool guides either"} <= totals.keys()
    paper.main(arguments)
    assert (capsys.readouterr().out, len(school.server.chats)) == (printed, spent)
