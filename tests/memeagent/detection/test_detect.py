"""`detect`, its methods, its files and its scores, against a scripted server."""

import csv
import json
from pathlib import Path

import pytest

from memeagent.detection.ruling import parse_ruling
from memeagent.starting_guides import load_guides
from tests.fakes.commands import run
from tests.fakes.models import calls, completion, error, fake_models
from tests.fakes.world import LESSON, World, draw
from tests.memeagent.explanation.test_methods import SCRIPT
from tracebuilder.runtime.errors import ReplyError

YES = {"reason": "It insults.", "verdict": "yes", "probability": 90}
NO = {"reason": "It is kind.", "verdict": "no", "probability": 20}
UNSURE = {"reason": "Unclear.", "verdict": "unsure", "probability": 50}
REFUSAL = completion(None, refusal="I can't.")


@pytest.fixture(autouse=True)
def quick(quick_embedders, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "some words")


def call(script, *arguments, code=0):
    def by_kind(chat):
        reply = (SCRIPT | script)[chat.kind]
        return reply(chat) if callable(reply) else reply

    with fake_models(by_kind if isinstance(script, dict) else script) as server:
        options = ("--base-url", server.base_url, "--concurrency", 1)
        return run(*arguments, *options, code=code), server.chats


def detect(script, *more, code=0):
    return call(script, "detect", *more, "--task", "offensive", "--json", code=code)


def labelled(tmp_path, labels, name="data"):
    rows = [
        {"id": f"{name}{n}", "image": draw(tmp_path / f"{name}{n}.png", f"{name}{n}").name}
        | {"label": label, "text": f"words{n}"}
        for n, label in enumerate(labels)
    ]
    (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return f"{name}.jsonl"


@pytest.mark.parametrize(
    "task", ["hatefulness", "misogyny", "Offensiveness", "sarcasm", "harmful", "humor"]
)
def test_each_task_gives_a_label_a_score_and_a_reason(meme, task):
    result = call([YES], "detect", meme, "--task", task, "--json")[0].json

    assert (result["label"], result["score"], result["reason"]) == (1, 0.9, "It insults.")
    assert result["task"][:4] == task[:4].lower()


def test_a_policy_in_the_users_words_is_used_as_written(meme):
    Path("rules.txt").write_text("禁止广告。No adverts.", encoding="utf-16")
    ran, (chat,) = call([NO], "detect", meme, "--policy", "rules.txt")

    assert "禁止广告。No adverts." in chat.text
    assert "not against the policy (score 0.20)" in ran.out


def test_refusals_and_doubts_are_never_harmless(meme):
    ran, _ = detect([REFUSAL, UNSURE, "Hm, yes.", "Hm, yes.", NO], *[meme] * 4)

    assert [(line["status"], line["label"], line["score"]) for line in ran.lines] == [
        ("refused", None, None),
        ("undecided", None, None),
        ("undecided", None, None),
        ("decided", 0, 0.2),
    ]
    assert "1 refused, 2 undecided, 1 decided" in ran.err


@pytest.mark.parametrize(
    ("text", "label", "score"),
    [
        ('{"reason": "r", "verdict": "No", "probability": 95}', 0, 0.499),
        ('{"reason": "r", "verdict": "yes", "probability": 0.8}', 1, 0.8),
        ('{"reason": "r", "verdict": "yes", "probability": 1.0}', 1, 1),
        ('{"reason": "r", "verdict": "yes", "probability": null}', 1, 0.501),
        ("**Yes**. It insults.", 1, 0.501),
        ("No. Some would say yes.", 0, 0.499),
    ],
)
def test_a_score_is_on_its_verdicts_side(text, label, score):
    assert (parse_ruling(text).label, parse_ruling(text).score) == (label, score)


@pytest.mark.parametrize("text", ["No one could tell.", "I would say yes."])
def test_a_stray_word_is_no_verdict(text):
    with pytest.raises(ReplyError):
        parse_ruling(text)


def test_background_and_qrc_inform_the_verdict(meme, web):
    _, chats = detect({"Verdict": YES}, meme, "--method", "background")
    assert "Towers are tall." in chats[-1].text

    ran, chats = detect({"Verdict": YES}, meme, "--method", "qrc")
    assert "A lighthouse guides ships." in chats[-1].text
    assert ran.json["sources"][0]["url"] == "https://facts.example/lighthouse"


def test_discuss_shows_the_picture_to_the_expert_alone(meme):
    script = {"Sight": {"answer": "Dots."}, "Verdict": YES}
    turn = {"comment": "My own view.", "question": "How many?"}
    ran, chats = detect(script | {"Turn": turn}, meme, "--method", "discuss")

    assert ran.json["usage"]["calls"] == 10
    assert {chat.kind for chat in chats if chat.pictures} == {"Sight"}
    assert "My own view." in chats[-3].text
    assert all("My own view." not in c.text for c in chats if c.kind != "Turn")
    assert chats[-1].text.count("How many?") == 4
    assert (
        len(detect(script | {"Turn": {"comment": "Clear."}}, meme, "--method", "discuss")[1]) == 3
    )


@pytest.fixture
def pool(tmp_path, meme, monkeypatch):
    """Four memes near the target, and a copy of the target itself."""
    from PIL import Image

    (tmp_path / "pool").mkdir()
    Image.open(meme).save("pool/copy.jpg", quality=90)
    for number in range(4):
        other = Image.open(draw(tmp_path / "other.png", number))
        Image.blend(Image.open(meme), other, 0.4 + number / 10).save(f"pool/{number}.png")
    return "pool"


def test_mind_derives_rules_both_ways_without_seeing_the_target(meme, pool):
    rules = lambda chat: {"rules": [f"Rule {hash(chat.urls[0])}."]}  # noqa: E731
    ran, chats = detect({"Rules": rules, "Verdict": YES}, meme, "--method", "mind", "--pool", pool)
    seen = [chat.urls[0] for chat in chats if chat.kind == "Rules"]
    debaters = [chat for chat in chats if chat.kind == "Verdict"]

    assert (ran.json["label"], len(chats), len(set(seen))) == (1, 8, 3)
    assert debaters[0].urls[0] not in seen
    assert debaters[0].text != debaters[1].text


def test_mind_calls_a_judge_only_when_the_debaters_differ(meme, pool):
    sides = iter([YES, NO])
    verdict = lambda chat: NO if "debaters" in chat.text else next(sides)  # noqa: E731
    ran, chats = detect(
        {"Rules": "Eh.", "Verdict": verdict}, meme, "--method", "mind", "--pool", pool
    )

    assert ran.json["label"] == 0
    assert "It insults." in chats[-1].text
    assert "It is kind." in chats[-1].text


@pytest.mark.slow
def test_patmd_retrieves_by_structure_prefers_real_mistakes_and_never_the_target(tmp_path, meme):
    data = labelled(tmp_path, ["non-offensive"] * 4 + ["offensive"] * 2)

    def number(chat):
        return chat.text.partition("<data>\nwords")[2][:1]

    def tree(chat):
        kind = "alien thing" if number(chat) == "5" else "plain insult"
        return dict.fromkeys(("category", "device", "cues"), kind)

    lesson = lambda chat: {"cue": f"Cue {number(chat)}.", "check": "Look."}  # noqa: E731
    script = {"Verdict": NO, "Tree": tree, "Lesson": lesson}
    ran, chats = call(
        script, "patterns", "build", data, "--task", "offensive", "--out", "base", "--json"
    )

    assert (ran.json["patterns"], ran.json["mistakes"]) == (6, 2)
    assert all("right answer" not in chat.text for chat in chats if chat.kind != "Lesson")

    def warned(image):
        _, (_, final) = detect(script, image, "--method", "patmd", "--patterns", "base")
        return [part[0] for part in final.text.split("Cue ")[1:]]

    assert warned(meme) == ["4", "0", "1"]
    assert warned("data4.png") == ["0", "1", "2"]
    other = ("detect", meme, "--task", "sarcasm", "--method", "patmd", "--patterns", "base")
    assert "is for offensiveness" in run(*other, code=2).err
    stored = Path("base/patterns.json")
    stored.write_text(stored.read_text().replace('"format": 1', '"format": 2'))
    assert "Upgrade" in run(*other, code=2).err


def test_eval_scores_only_what_was_decided(tmp_path):
    data = labelled(tmp_path, ["Offensive", 1, "Non-offensiv", "not offensive", 1, 0, "funny"])
    ran, _ = call([YES, NO, NO, NO, REFUSAL, UNSURE], "eval", data, "--task", "offensive", "--json")
    report = ran.json

    assert (report["n"], report["unscored"], report["refused"], report["undecided"]) == (6, 2, 1, 1)
    assert report["scores"] == {"accuracy": 0.75, "macro_f1": 0.733}
    assert report["interval"]["macro_f1"][0] < 0.733 < report["interval"]["macro_f1"][1]
    assert "row 7: the label 'funny'" in ran.err


@pytest.mark.slow
def test_eval_replaces_no_file_but_its_own(tmp_path):
    options = ("eval", labelled(tmp_path, [1]), "--task", "humour", "--out")
    for _ in range(2):
        call([YES], *options, "scores.jsonl")

    assert "something else" in call([], *options, "data.jsonl", code=2)[0].err
    assert "not a .jsonl" in call([], *options, "verdicts.csv", code=2)[0].err


def test_a_csv_that_a_spreadsheet_saved_keeps_its_edits_or_is_refused_with_the_cause(meme):
    detect([YES], meme, "--out", "out.csv")
    saved = Path("out.csv").read_text("utf-8-sig").replace('"', "").replace("It insults", "Mine")
    Path("out.csv").write_text(saved.strip(), "utf-8")

    assert not detect([], meme, "--out", "out.csv")[1]
    assert "Mine" in Path("out.csv").read_text("utf-8")
    Path("out.csv").write_text(saved.replace(",", ";"), "utf-8")
    assert "comma-separated" in detect([], meme, "--out", "out.csv", code=2)[0].err


def test_labelled_data_without_a_task_says_to_give_one(tmp_path):
    assert "--task" in run("eval", labelled(tmp_path, [0, 1]), code=2).err


@pytest.mark.slow
def test_adapt_learns_from_labels_and_detect_uses_the_guides(tmp_path, web):
    world = World(tmp_path)
    world.rollout = lambda chat: (
        (YES if LESSON in chat.system else NO)
        if chat.results
        else calls(("text_search", {"query": "x"}))
    )
    world.draft = lambda chat: World.draft(world, chat) | {"answer": "Yes. It insults."}
    data, held = labelled(tmp_path, [1, 1]), labelled(tmp_path, [1, 1], "held")
    options = ("--task", "offensive", "--out", "learned", "--epochs", 1, "--group-size", 2)
    ran, chats = call(world, "adapt", data, "--validation", held, *options, "--json")

    assert (ran.json["validation"]["before"], ran.json["validation"]["after"]) == (0, 15)
    assert ran.json["traces_built"] == 2
    assert all("The meme is offensive" not in c.text for c in chats if c.kind == "rollout")
    assert "is this meme offensive" in run("guides", "export", "learned").out
    assert "offensiveness" in load_guides("learned").about["judge"]
    result = detect(world, "held0.png", "--guides", "learned")[0].json
    assert (result["method"], result["label"], len(result["sources"])) == ("agent", 1, 1)


def test_a_csv_is_safe_to_open_in_a_spreadsheet(tmp_path):
    reasons = ['=HYPERLINK("x")', "\t+1", "谐音梗,\r\n=2;=3", "＠SUM(1)"]
    names = [draw(tmp_path / f"{name}.png", name).name for name in ("=cmd", "b", "c", "d")]
    detect([YES | {"reason": reason} for reason in reasons], *names, "--out", "out.csv")

    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["reason"] for row in rows] == [
        "'" + reasons[0],
        "'+1",
        "谐音梗, =2;=3",
        "'＠SUM(1)",
    ]
    assert (rows[0]["image"], rows[0]["label"], rows[0]["score"]) == ("'=cmd.png", "1", "0.9")


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_a_results_file_resumes_after_failures_and_a_cut_line(tmp_path, out):
    (tmp_path / "memes").mkdir()
    for name in "abcd":
        draw(tmp_path / "memes" / f"{name}.png", name)
    detect([YES, error(400, "Bad"), YES], "memes", "--out", out, code=1)
    Path(out).write_bytes(Path(out).read_bytes()[:-19])
    ran, _ = detect([NO], "memes", "--out", out)

    assert [Path(line["image"]).stem for line in ran.lines] == ["b", "d"]
    text = Path(out).read_text("utf-8")
    assert [text.count(f"{name}.png") for name in "abcd"] == [1] * 4
    assert "same command" in run("detect", "memes", "--task", "sarcasm", "--out", out, code=2).err
    assert Path(out).read_text("utf-8") == text


@pytest.mark.parametrize(
    "content", ["name,age\nme,3\n", "no line end", '{"image": "a.png", "reference": "Mine."}']
)
@pytest.mark.parametrize("out", ["mine.csv", "mine.jsonl"])
def test_another_file_is_never_overwritten(meme, out, content):
    Path(out).write_text(content)

    assert "new file" in run("detect", meme, "--task", "humour", "--out", out, code=2).err
    assert Path(out).read_text() == content


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ((), "Give either --task"),
        (("--task", "rudeness"), "Choose from"),
        (("--policy", "my rules/No Gambling.txt"), "does not exist"),
        (("--policy", "rules/gambling"), "does not exist"),
        (("--task", "humour", "--method", "patmd"), "--patterns"),
        (("--task", "humour", "--method", "mind", "--pool", "nowhere"), "nowhere"),
    ],
)
def test_bad_usage_is_refused_before_any_call(meme, options, said):
    assert said in run("detect", meme, *options, code=2).err
