"""`benchmarks.gain`, against the scripted server. This shows its logic, and no gain."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import pytest

from guides.format import from_files
from memeagent.datasets import Meme
from tests.fakes.world import LESSON
from tracebuilder.traces import Example, Task

pytest.importorskip("gepa")
from benchmarks import gain, gepa_optimizer

NAMES = ["Tom", "Tom Nook", "Marlowe"]
PEERS = ["gepa", "tf-grpo", "ace", "icl"]


@pytest.mark.parametrize(
    ("answer", "points", "first"),
    [
        ("Tom Nook sells huts, says Tom.", 15, True),
        ("Not Tom. It is Tom Nook, who sells huts.", 15, False),
        ("Tomorrow Tom Nook comes." + " Well." * 70 + " He sells huts.", 5, True),
        ("Nobody.", 0, False),
    ],
)
async def test_only_the_start_of_an_answer_counts_and_the_first_name_is_noted(
    answer, points, first
):
    meme = Meme(id="a", image="a.png", name_keys=[["Tom Nook"]], fact_keys=[["huts"]])
    verdict = await judged(meme, answer)
    row = {"explanation": answer, "scores": {"keys": verdict.scores | {"total": verdict.total}}}

    assert gain.score(meme, row, NAMES) == {
        "points": points,
        "uncapped": 15 if points else 0,
        "both": points == 15,
        "first": first,
    }


def judged(meme, answer):
    example = Example(task=Task(id="a", content=[]), reference="", rubric=meme)
    return gain.CappedKeysJudge()(example, answer)


async def test_a_learner_is_told_of_the_cap_only_where_it_cost_points():
    meme = Meme(id="a", image="a.png", name_keys=[["Tom"]], fact_keys=[["huts"]])
    late, early = [await judged(meme, f"Tom{' ' * n} huts{'.' * 400}") for n in (400, 0)]

    assert (late.total, early.total) == (5, 15)
    assert "first 400 characters" in late.feedback and "400" not in early.feedback


@pytest.mark.parametrize(
    ("text", "sections"),
    [
        ("## Planning\n- Ask.\n## Reasoning\n- Quote.", [("Ask.",), ("Quote.",)]),
        ("Ask, then quote.", [(), ("Ask, then quote.",)]),
        (
            "# Task\nExplain.\n## planning:\n- Ask.\n## Answer\n- Quote.",
            [("Ask.",), ("Task:\nExplain.", "Answer:", "Quote.")],
        ),
        ("Quote.\n```", [("Quote.\n```",)]),
    ],
)
def test_what_gepa_writes_for_a_tool_reaches_the_agent_once_whatever_its_headings(text, sections):
    assert [*gepa_optimizer.as_guide(text, "tools/look.md").sections.values()] == sections


@pytest.mark.parametrize(
    ("method", "rollouts", "epochs", "sizes"),
    [
        ("ours", 150, 1, (48, 24)),
        ("tf-grpo", 150, 1, (37, 1)),
        ("tf-grpo", 149, 1, (36, 1)),
        ("tf-grpo", 150, 2, (18, 1)),
        ("tf-grpo", 999, 1, (48, 1)),
    ],
)
def test_tf_grpo_gets_as_many_memes_as_let_its_epochs_end(method, rollouts, epochs, sizes):
    given = Namespace(memes=48, held_out=24, rollouts=rollouts, epochs=epochs)

    assert gain.sizes(given, method) == sizes


def test_tf_grpo_has_each_experience_repeated_once_after_the_request_and_every_result():
    guides = from_files({"shared.md": "- Be kind.\n## Experiences\n- Ask.\n- Trust `look`."})
    heard = gain.with_experiences(guides, ["look", "listen"])

    listed = "Your experiences:\n- Ask.\n- Trust `look`."
    assert heard.after_request == listed
    assert heard.after_result == {"look": listed, "listen": listed}


@pytest.mark.slow
def test_every_method_gets_a_row_within_the_same_limit_and_none_is_run_twice(
    school, monkeypatch, capsys
):
    monkeypatch.setenv("MEMEAGENT_BASE_URL", school.server.base_url)
    for path in (school.data, school.validation, school.write("test", ["hard20", "easy21"])):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        keys = {"name_keys": [["joke"]], "fact_keys": [["guidance"]]}
        path.write_text("\n".join(json.dumps(row | keys) for row in rows))
    (school.folder / "library").mkdir()
    (school.folder / "library" / "entries.jsonl").write_text('{"title": "Bo", "kind": "character"}')
    school.text = lambda chat: (
        f"```\n{LESSON}\n```" if "instruction" in chat.text else "It guessed."
    )
    arguments = [str(school.folder), "--rollouts", "20"]

    gain.main([*arguments, "--only", "start", "--limit", "1"])
    assert "| start | 1/1 |" in capsys.readouterr().out
    first = len(school.server.chats)
    gain.main([*arguments, "--only", "start"])
    assert "| start | 2/2 |" in capsys.readouterr().out
    assert {school.meme(chat) for chat in school.server.chats[first:]} == {"easy21"}

    # An outage leaves a meme unscored, and the next run makes up for it.
    (saved,) = Path("out/gain").glob("*-test.csv")
    saved.write_text(
        "".join(row for row in saved.read_text().splitlines(True) if "hard20" not in row)
    )
    first = len(school.server.chats)
    gain.main([*arguments, "--only", "start"])
    assert "| start | 2/2 |" in capsys.readouterr().out
    assert {school.meme(chat) for chat in school.server.chats[first:]} == {"hard20"}

    gain.main(arguments)
    printed, spent = capsys.readouterr().out, len(school.server.chats)

    rows = {
        cells[1]: cells[2:]
        for line in printed.partition("\n\n")[0].splitlines()[2:]
        if (cells := f" {line}".split(" | "))
    }
    assert list(rows) == list(gain.METHODS)
    # Training-Free GRPO has nothing to contrast where every reward is 0 or every reward is 1.
    assert rows["written"][2] == rows["tf-grpo"][2] == "+0.00 [+0.00, +0.00]"
    for learner in ("ours", "no-tracebuilder", "gepa", "ace"):
        assert rows[learner][2] == "+7.50 [+0.00, +15.00]"
        assert 9 <= int(rows[learner][6]) <= 20
    # Three groups of four, and one meme validated before and after.
    assert rows["tf-grpo"][6] == "14"
    # Three to validate the start, and nine for an edit. The other eight are too few for another.
    assert (rows["gepa"][6], rows["ours"][8]) == ("12", "2/2 |")
    assert "- tf-grpo: +7.50 [+0.00, +15.00]\n- ace: +0.00 [+0.00, +0.00]" in printed
    gain.main(arguments)
    assert (capsys.readouterr().out, len(school.server.chats)) == (printed, spent)


@pytest.mark.parametrize(
    ("scored_on", "others", "gained"),
    [
        ("villagers", ["written", "no-tracebuilder", *PEERS], "+2.88 [+1.50, +4.19]"),
        ("tuxemon", [], "+1.32 [-1.33, +3.97]"),
        ("sekai", [], "-0.13 [-1.45, +1.32]"),
    ],
)
def test_the_saved_scores_print_with_no_model(data, capsys, scored_on, others, gained):
    shutil.copytree(Path(gain.__file__).with_name("results"), "out")

    arguments = ["--out", "out", "--only", *others, "example"]
    gain.main([str(data / "villagers"), "--score-on", str(data / scored_on), *arguments])

    rows = capsys.readouterr().out.partition("\n\n")[0].splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["start", *others, "example"]
    assert rows[-1].endswith("| 96 | 1,340,506 | 30/31 |")
    assert rows[-1].split(" | ")[3] == gained
