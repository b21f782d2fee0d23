"""`benchmarks.gain`, against scripted servers. This shows its logic, and no gain."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from guides.format import load_guides
from guides.run.folder import read_history
from tests.fakes.models import MODEL, calls, error, fake_models
from tests.fakes.world import LESSON, RIGHT, World

pytest.importorskip("gepa")
from benchmarks.gain.__main__ import RESULTS, main
from benchmarks.gain.chart import chart
from benchmarks.gain.results import Results

SMALL = ["--limit", "2", "--guard-cases", "2", "--held-out", "2", "--batch-size", "3"]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


class Lab(World):
    """Both tasks, with the agent and the teacher behind a server each."""

    def __init__(self, data):
        (data / "villagers").mkdir(parents=True)
        super().__init__(data / "villagers", [f"hard{n}" for n in range(4)], ["easy8", "hard8"])
        self.root, self.out = data, data.parent / "out"
        entries = [
            {"title": "Bo Peep", "entity": "bo", "text": "A lighthouse stands for guidance."}
        ]
        for path in (self.data, self.validation, self.write("test", ["hard20", "easy21"])):
            rows = [json.loads(line) for line in path.read_text().splitlines()]
            keys = {"name_keys": [["joke"]], "fact_keys": [["guidance"]]}
            write_rows(path, [row | keys for row in rows])
            entries += [
                {"id": row["id"], "title": "Marlowe Quist", "image": f"../{row['image']}"}
                for row in rows
            ]
        write_rows(self.folder / "library" / "entries.jsonl", entries)
        pages = {"Tower": "It was built by a mason.", "Mason": "The mason was born in Leeds."}
        paragraphs = [{"id": title, "title": title, "text": text} for title, text in pages.items()]
        write_rows(data / "hotpotqa" / "library" / "entries.jsonl", paragraphs)
        shared = {"answer": "Leeds", "supporting_ids": [*pages], "supporting_titles": [*pages]}
        for split, count in ("adapt", 30), ("validation", 2), ("test", 2):
            ids = [f"{split}{number}" for number in range(count)]
            rows = [{"id": id, "question": f"Where was {id}'s builder born?"} for id in ids]
            write_rows(data / "hotpotqa" / f"{split}.jsonl", [row | shared for row in rows])

    def rollout(self, chat):
        has_learned = LESSON in json.dumps(chat.body)
        if "search" in chat.tools:
            queries = ["tower", "born"][len(chat.results) : 1 + has_learned]
            if queries:
                return calls(("search", {"query": queries[0]}))
            return "The builder was born in Leeds." if has_learned else "In Hull, York or Leeds."
        if not any("stands for guidance" in result for result in chat.results):
            return calls(("text_search", {"query": "lighthouse"}))
        answer = RIGHT if has_learned or self.meme(chat).startswith("easy") else "It is Bo Peep."
        return {"explanation": answer}

    def plan(self, chat):
        if "search" not in chat.tools:
            return super().plan(chat)
        return "done" if "born in Leeds" in chat.text else calls(("search", {"query": "born"}))

    def draft(self, chat):
        if "builder born" not in chat.text:
            return super().draft(chat)
        claim = {"text": "Born in Leeds.", "kind": "outside", "observation": 1}
        return {"answer": "Leeds", "claims": [claim | {"quote": "was born in Leeds"}]}

    def text(self, chat):
        return f"```\n{LESSON}\n```" if "new instruction" in chat.text else "It guessed."

    def lessons(self, chat):
        return {"lessons": [f"Odd objects: {LESSON}"]}

    def operations(self, chat):
        return {"operations": [{"action": "add", "text": LESSON}]}

    def run(self, task, *steps, more=(), rollouts=60):
        sizes = [*SMALL, "--rollouts", str(rollouts), *more]
        main([str(self.root), "--out", str(self.out), "--tasks", task, "--only", *steps, *sizes])
        return Results(self.out / task)

    def calls_to_learn(self, task, arm, **options):
        """Return the calls that the agent's server got while an arm learned, and its results."""
        self.run(task, "check")
        before = len(self.agent.chats)
        results = self.run(task, arm, **options)
        scoring = sum(row["calls"] for row in results.sheet(arm, f"{task}-test").values())
        guarded = 2 * len(results.sheet(arm, f"{task}-test-strangers"))
        made = [chat for chat in self.agent.chats[before:] if chat.kind == "rollout"]
        return len(made) - scoring - guarded, results


@pytest.fixture
def lab(tmp_path, monkeypatch, quick_embedders):
    lab = Lab(tmp_path / "data")
    with (
        fake_models(lambda chat: lab(chat)) as lab.agent,
        fake_models(lambda chat: lab(chat)) as lab.teacher,
    ):
        monkeypatch.setenv("MEMEAGENT_BASE_URL", lab.agent.base_url)
        monkeypatch.setenv("MEMEAGENT_MODEL", MODEL)
        monkeypatch.setenv("MEMEAGENT_CURATOR_BASE_URL", lab.teacher.base_url)
        monkeypatch.setenv("MEMEAGENT_CURATOR_MODEL", MODEL)
        monkeypatch.setenv("MEMEAGENT_RETRIES", "0")
        yield lab


def rows_of(printed):
    """Return the first table's rows by their first cell, each with its cells by heading."""
    table = next(block for block in printed.split("\n\n") if block.startswith("|"))
    head, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["ours-2", "no-tracebuilder-3", "gepa", "tf-grpo"])
def test_a_learner_on_hotpotqa_keeps_to_its_calls_and_is_told_of_the_agent(lab, arm):
    if arm == "tf-grpo":  # It learns only from a group that has both a pass and a failure.
        luck, scripted = iter([True]), lab.rollout
        lab.rollout = lambda chat: (
            "Leeds" if "adapt" in chat.text and chat.results and next(luck, 0) else scripted(chat)
        )

    made, results = lab.calls_to_learn("hotpotqa", arm, rollouts=36)

    cost, history = results.cost(arm), read_history(lab.out / "hotpotqa" / arm / "guides.run")
    assert 36 < cost["calls"] == made <= cost["limit"] == 72
    assert cost["tokens"] >= 110 * (made + len(lab.teacher.chats))
    assert history.epochs[-1].decision.keep
    assert history.options.seed == {"ours-2": 2, "no-tracebuilder-3": 3}.get(arm, 0)
    assert (cost["recovered"] > 0) == (arm == "ours-2")
    assert [*results.sheet(arm, "hotpotqa-test").values()] == [
        {"points": 1, "found": 1, "calls": 3, "yes_no": 0}
    ] * 2
    told = [chat for chat in lab.teacher.chats if "The agent's job" in chat.text]
    assert told
    for chat in told:
        assert f'The agent is the model "{MODEL}"' in chat.text
        assert "- search: Find the three paragraphs" in chat.text


@pytest.mark.slow
def test_ours_stops_in_time_for_its_gate_however_many_lessons_are_left(lab):
    numbers = iter(range(999))
    lab.lesson = lambda chat: lab.teach(
        *(f"Check the spelling {'very ' * next(numbers)}well." for _ in range(3))
        if LESSON in chat.text
        else [LESSON]
    )
    scripted = lab.rollout
    lab.rollout = lambda chat: "Hull" if "adapt1" in chat.text and chat.results else scripted(chat)

    made, results = lab.calls_to_learn("hotpotqa", "ours-1", rollouts=50)

    history = read_history(lab.out / "hotpotqa" / "ours-1" / "guides.run")
    assert results.cost("ours-1")["calls"] == made <= 100
    assert history.ended == "The effort, medium, was spent."
    assert history.epochs[0].decision.pairs == 2


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["ours-1", "gepa", "tf-grpo"])
def test_a_run_that_resumes_counts_the_same_calls_and_makes_none_twice(lab, arm):
    whole = lab.run("hotpotqa", arm, rollouts=20).cost(arm)
    needed, scripted = len(lab.agent.chats), lab.rollout
    shutil.rmtree(lab.out)
    lab.agent.chats.clear()
    lab.run("hotpotqa", "check")

    # Its scores and its cost are lost, as when the command is killed as the learning ends.
    results = lab.run("hotpotqa", arm, rollouts=20)
    for name in ("learning.json", "hotpotqa-test.csv"):
        (results.folder / arm / name).unlink()
    lab.rollout = lambda chat: scripted(chat) if "test" in chat.text else error(500, "Down")

    assert lab.run("hotpotqa", arm, rollouts=20).cost(arm) == whole
    assert len(lab.agent.chats) - needed <= 6


@pytest.mark.slow
def test_villagers_has_every_kind_of_row_and_prints_again_with_no_model(lab, capsys, monkeypatch):
    shutil.copytree(lab.folder, lab.root / "tuxemon")
    made, results = lab.calls_to_learn("villagers", "ours-1")
    assert made == results.cost("ours-1")["calls"] <= 120
    assert {chat.kind for chat in lab.agent.chats} <= {"rollout", "probe"}
    steps = ["start", "ours-1", "ours-2", "gepa", "tf-grpo", "tuxemon", "langchain"]
    capsys.readouterr()
    lab.run("villagers", *steps, rollouts=60)

    printed = capsys.readouterr().out
    rows = rows_of(printed)
    assert list(rows) == ["start", "ours-1", "ours-2", "ours, mean", "gepa", "tf-grpo"]
    for arm in ("ours-1", "ours, mean", "gepa"):
        assert rows[arm]["Against `start`"] == "+7.50 [+0.00, +15.00]"
    assert [rows[arm]["Strangers named"] for arm in ("start", "ours-1")] == ["1 of 2", "0 of 2"]
    assert "over" not in "".join(row["Agent's calls"] for row in rows.values())
    assert "- tf-grpo: +7.50 [+0.00, +15.00]" in printed
    elsewhere = rows_of(printed.partition("elsewhere:")[2])
    assert elsewhere["tuxemon-test"]["Against `start`"] == "+7.50 [+0.00, +15.00]"
    assert elsewhere["villagers-test-langchain"]["Gain kept"] == "100%"
    for name in ("BASE_URL", "CURATOR_BASE_URL"):
        monkeypatch.delenv(f"MEMEAGENT_{name}")
    lab.run("villagers", *steps)
    assert capsys.readouterr().out == printed


@pytest.mark.slow
def test_scores_without_the_first_search_are_kept_apart(lab, capsys):
    lab.run("villagers", "start", more=["--no-search-first"])

    assert "## villagers-no-search-first" in capsys.readouterr().out
    assert not (lab.out / "villagers").exists()
    trace = (lab.out / "villagers-no-search-first" / "start" / "villagers-test.jsonl").read_text()
    assert "text_search" in trace and "image_search" not in trace


@pytest.mark.slow
def test_arms_learn_side_by_side_each_with_its_own_teacher_and_touch_no_test_item(lab, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_CURATOR_MODEL", "teacher-{run}")

    more = ["--jobs", "2", "--learn-only"]
    results = lab.run("hotpotqa", "check", "ours-1", "gepa", more=more, rollouts=20)

    assert results.cost("ours-1") and results.cost("gepa")
    assert {chat.body["model"] for chat in lab.teacher.chats} == {
        "teacher-hotpotqa-ours-1",
        "teacher-hotpotqa-gepa",
    }
    assert not any("test0" in chat.text for chat in lab.agent.chats)


@pytest.mark.slow
def test_an_arm_that_kept_no_edit_has_the_scores_of_the_start(lab):
    lab.lesson = lambda chat: lab.teach("Check the spelling.")
    lab.run("hotpotqa", "start")
    lab.agent.chats.clear()

    results = lab.run("hotpotqa", "ours-1", rollouts=20)

    assert [*results.sheet("ours-1", "hotpotqa-test").values()] == [
        {"points": 0, "found": 0.5, "calls": 2, "yes_no": 0}
    ] * 2
    assert not any("test0" in chat.text for chat in lab.agent.chats)


def test_nothing_is_learned_where_the_start_leaves_no_room(lab, capsys):
    lab.rollout = lambda chat: "Leeds"

    with pytest.raises(SystemExit, match="hotpotqa has too little room"):
        lab.run("hotpotqa", "ours-1")

    assert "the start fails 0 of 2 validation items" in capsys.readouterr().err
    assert (len(lab.agent.chats), lab.teacher.chats) == (2, [])


def test_only_items_without_a_score_are_rolled_out_and_under_the_same_conditions(lab, monkeypatch):
    scripted = lab.rollout
    lab.rollout = lambda chat: error(400, "No") if "test1" in chat.text else scripted(chat)
    assert list(lab.run("hotpotqa", "start").sheet("start", "hotpotqa-test")) == ["test0"]
    lab.rollout = lambda chat: error(503, "Down")
    with pytest.raises(SystemExit, match="The same command resumes"):
        lab.run("hotpotqa", "start")
    lab.rollout = scripted
    with monkeypatch.context() as changed, pytest.raises(SystemExit, match="another --out"):
        changed.setenv("MEMEAGENT_MODEL", "other")
        lab.run("hotpotqa", "start")
    lab.agent.chats.clear()

    sheet = lab.run("hotpotqa", "start").sheet("start", "hotpotqa-test")

    assert sheet["test1"] == {"points": 0, "found": 0.5, "calls": 2, "yes_no": 0}
    assert len(lab.agent.chats) == 2


def test_an_agent_that_never_stops_searching_scores_nothing_after_six_calls(lab):
    lab.rollout = lambda chat: (
        "Leeds"
        if "test1" in chat.text and len(chat.results) == 5
        else calls(("search", {"query": "x"}))
    )

    sheet = lab.run("hotpotqa", "start").sheet("start", "hotpotqa-test")

    assert [(row["points"], row["calls"]) for row in sheet.values()] == [(0, 6), (1, 6)]
    assert len(lab.agent.chats) == 12


@pytest.mark.parametrize("name", ["MEMEAGENT_BASE_URL", "MEMEAGENT_CURATOR_MODEL"])
def test_no_default_stands_in_for_a_model_that_is_not_named(lab, monkeypatch, name):
    monkeypatch.delenv(name)

    with pytest.raises(SystemExit, match=name):
        lab.run("hotpotqa", "gepa")


def test_the_chart_draws_each_runs_paired_gain_as_a_share_of_full_marks(tmp_path):
    results = Results(tmp_path / "villagers")
    results.keep_to({})
    for arm, points in {"start": [0, 5], "ours-1": [15, 5, 15], "gepa": [0, 5]}.items():
        for id, score in enumerate(points):
            results.add(arm, "villagers-test", str(id), ({"points": score}, {}))

    main(["--out", str(tmp_path), "--chart", str(tmp_path / "gain.svg")])

    words = " ".join(ElementTree.parse(tmp_path / "gain.svg").getroot().itertext()).split()
    assert "game memeagent +50 GEPA 0 Gain" in " ".join(words)


def test_the_readmes_chart_and_the_example_guides_are_those_of_the_saved_runs():
    root = RESULTS.parent.parent

    assert (root / "docs" / "images" / "gain.svg").read_text() == chart(RESULTS)
    results = Results(RESULTS / "villagers")
    _, middle, _ = sorted(
        ["ours-1", "ours-2", "ours-3"],
        key=lambda arm: sum(row["points"] for row in results.sheet(arm, "villagers-test").values()),
    )
    assert load_guides(root / "examples" / "learned-guides") == load_guides(results.guides(middle))
