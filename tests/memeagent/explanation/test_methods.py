"""Query-Retrieve-Conclude, retrieval-augmented explanation and their measures."""

import json

import numpy as np
import pytest
from PIL import Image

from memeagent.evaluation import metrics
from memeagent.explanation.rag import standing_out
from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tests.fakes.world import draw, fenced, scores

SCRIPT = {
    "Caption": {"caption": "Some dots.", "people": ["Dot Man"]},
    "Questions": {"questions": ["What is a lighthouse?", "Who is Zorblax?"]},
    "Finding": {"passages": [1], "answer": "It guides ships."},
    "Recollection": {"answer": "I recall a tower."},
    "Conclusion": {"statement": "A lighthouse guides ships."},
    "Knowledge": {"statements": ["Towers are tall."]},
    "rollout": {"explanation": "It is about guidance.", "sources": ["made-up"]},
    "Scores": scores(3),
    "Support": {"supported": [2, 7]},
}
NOTES = [
    {"id": "dots", "title": "Dots", "text": "A format with dots.", "image": "meme.png"},
    {"id": "tower", "title": "Lighthouse", "text": "A lighthouse guides ships at night."},
    {"id": "bread", "title": "Sourdough", "text": "Bread that rises slowly."},
]


@pytest.fixture(autouse=True)
def library(tmp_path, meme, quick_embedders, monkeypatch):
    (tmp_path / "notes.jsonl").write_text("\n".join(map(json.dumps, NOTES)))
    run("library", "add", "notes.jsonl")
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "my lighthouse")


def call(*arguments, **changes):
    with fake_models(lambda chat: (SCRIPT | changes)[chat.kind]) as server:
        result = run(*arguments, "--base-url", server.base_url, "--json").json
    return result, server.chats


def explain(method, *more, **changes):
    return call("explain", "meme.png", "--method", method, *more, **changes)


def test_qrc_goes_from_questions_to_cited_statements_to_an_explanation():
    result, chats = explain("qrc")
    caption, questions, finding, conclusion, final = chats

    assert "A format with dots" in caption.text
    assert "Dot Man" in questions.text
    assert "my lighthouse" in questions.text
    assert "guides ships at night" in finding.text
    assert not finding.pictures + conclusion.pictures, "answers come from the passages alone"
    assert "A lighthouse guides ships. [tower]" in final.text
    assert result["background"] == ["A lighthouse guides ships. [tower]"]
    assert [source["id"] for source in result["sources"]] == ["tower"]
    assert [step["tool"] for step in result["steps"]] == ["image_search", *["text_search"] * 2]


@pytest.mark.parametrize("passages", [[], [9]])
def test_an_answer_that_cites_no_real_passage_is_dropped(passages):
    result, _ = explain("qrc", Finding={"passages": passages, "answer": "From memory."})

    assert (result["background"], result["sources"]) == ([], [])


@pytest.mark.parametrize(
    ("method", "kinds", "background"),
    [
        ("background", "Knowledge", "Towers are tall."),
        ("qrc-no-questions", "Caption Finding Conclusion", "A lighthouse guides ships. [tower]"),
        (
            "qrc-no-retrieval",
            "Caption Questions Recollection Conclusion",
            "A lighthouse guides ships.",
        ),
        ("qrc-raw-answers", "Caption Questions Finding", "It guides ships. [tower]"),
        ("qrc-no-caption", "Questions Finding Conclusion", "A lighthouse guides ships. [tower]"),
    ],
)
def test_each_ablation_leaves_out_its_stage(method, kinds, background):
    result, chats = explain(method)
    tools = {step["tool"] for step in result["steps"]}

    assert {chat.kind for chat in chats} == {*kinds.split(), "rollout"}
    assert result["background"][0] == background
    assert ("image_search" in tools, "text_search" in tools) == (
        "Caption" in kinds,
        "Finding" in kinds,
    )


def test_a_ranker_reorders_the_passages_for_qrc(monkeypatch):
    class PrefersBread:
        def scores(self, picture, words, sentences):
            return [float("Bread" in sentence) for sentence in sentences]

    monkeypatch.setattr("memeagent.evidence.storage.load_ranker", lambda folder: PrefersBread())
    asked = {"questions": ["lighthouse guides ships sourdough"]}

    assert explain("qrc", Questions=asked)[0]["sources"][0]["id"] == "tower"
    assert explain("qrc", "--ranker", "bread", Questions=asked)[0]["sources"][0]["id"] == "bread"


def test_rag_without_clip_reaches_snippets_by_look_and_words_in_one_call():
    result, (chat,) = explain("rag", rollout="Guidance.")

    assert [source["id"] for source in result["sources"]] == ["dots", "tower"]
    assert "Sourdough" not in chat.text
    assert not chat.tools
    assert "Lighthouse" not in explain("rag", "--top-k", 1)[1][0].text


def test_rag_with_nothing_close_gives_the_model_nothing(monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "quarterly figures")
    _, (chat,) = call("explain", draw("other.png", 5), "--method", "rag")

    assert "Background that was found" not in chat.text


@pytest.fixture
def clip(quick_embedders, monkeypatch):
    """A library whose embedder puts the word "lighthouse" where the meme is."""
    model = quick_embedders.open_clip
    here = model.embed_pictures([Image.open("meme.png")])[0]
    chance = np.random.default_rng(0)
    model.embed_words = lambda texts: np.array(
        [here if "ighthouse" in text else chance.normal(0, 0.01, len(here)) for text in texts]
    )
    run("library", "reembed", "--embedder", "open_clip")


def test_rag_with_clip_finds_text_from_the_picture_alone(clip, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "")
    result, _ = explain("rag", rollout="Guidance.")

    assert [step["tool"] for step in result["steps"]] == ["snippet_search"]
    assert [source["id"] for source in result["sources"]] == ["tower"]


def test_only_cosines_beyond_chance_stand_out():
    noise = np.random.default_rng(1).normal(0.2, 0.02, 1000).clip(0.14, 0.26)

    assert standing_out(noise) == []
    assert standing_out(np.append(noise, [0.3, 0.35])) == [1001, 1000]


def evaluate(tmp_path, *more):
    row = {"image": "meme.png", "text": "x", "reference": "It is about safe guidance."}
    (tmp_path / "data.jsonl").write_text(json.dumps(row | {"background": ["One.", "Two."]}))
    return call("eval", "data.jsonl", "--preset", "paper", *more)


def test_eval_scores_the_share_of_background_that_the_statements_support(tmp_path):
    report, chats = evaluate(tmp_path, "--method", "qrc")

    assert report["metrics"]["scores"] == {
        "rouge_l": pytest.approx(8 / 9, abs=0.001),
        "evidence_recall": 0.5,
    }
    assert fenced("What a system said", chats[-1].text) == "A lighthouse guides ships."
    assert all("Two." not in chat.text for chat in chats if chat.kind not in ("Scores", "Support"))


def test_clipscore_is_the_scaled_cosine_of_picture_and_answer(tmp_path, clip):
    (tmp_path / "data.jsonl").write_text(json.dumps({"image": "meme.png", "reference": "Hm."}))
    report, _ = call("eval", "data.jsonl", "--metric", "clipscore", rollout="A lighthouse.")

    assert report["metrics"]["scores"]["clipscore"] == pytest.approx(2.5, abs=0.01)


def test_rouge_takes_the_closest_reference_and_counts_chinese_by_character():
    assert metrics.rouge("The cats sat", ["a dog", "the cat sat"]) == 1
    assert metrics.rouge("真是离谱", ["真是梨谱"]) == 0.75


@pytest.mark.models
def test_bertscore_is_one_for_a_copy_and_prefers_a_paraphrase():
    reference = ["The meme mocks people who fear phone calls."]
    texts = (reference[0], "It makes fun of those afraid to telephone.", "Bread rises slowly.")
    same, close, far = (metrics.bertscore(text, reference) for text in texts)

    assert same == pytest.approx(1)
    assert same > close > far
