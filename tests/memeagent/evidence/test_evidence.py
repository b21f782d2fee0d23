import json
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from memeagent.evidence import encoders
from memeagent.evidence.storage import load_ranker
from tests.fakes.commands import run
from tests.tooling.library.helpers import COLOURS, noise, write_pictures, write_rows

pytestmark = pytest.mark.slow


PICTURE = noise(0)


class HashedPieces:
    """Gives each word a random vector of its own."""

    def encode(self, texts):
        return [self._encode(text.lower()) for text in texts]

    def _encode(self, text):
        words = list(re.finditer(r"\S+|$", text))
        seeds = [zlib.crc32(word[0].encode()) for word in words]
        states = np.float32([np.random.default_rng(seed).normal(size=48) for seed in seeds])
        return encoders.from_states(text, states, np.array([word.start() for word in words]))


@pytest.fixture
def quick(quick_embedders, monkeypatch, tmp_path):
    monkeypatch.setattr(encoders, "text_encoder", lambda name: HashedPieces())
    write_pictures(tmp_path / "images", 24)


def nonsense(*seed):
    generator = np.random.default_rng(seed)
    return ["".join(generator.choice(list("bcdfgklmnprstvz"), 7)) for _ in range(4)]


def three_grades(name, numbers, grades=(0, 1, 2)):
    """A sentence shares none, half or all of its meme's words."""
    rows = []
    for number in numbers:
        own, other = nonsense(number, 0), nonsense(number, 1)
        meme = {"image": f"p{number}.png", "text": " ".join(own)}
        for grade in grades:
            sentence = " ".join(["so", *own[: 2 * grade], *other[2 * grade :]])
            rows.append(meme | {"sentence": sentence, "relevance": grade})
    return write_rows(Path(name), *rows)


def train(*options, data=None, out="ranker", code=0):
    data = data or three_grades("train.jsonl", range(16))
    return run("evidence", "train", data, "--out", out, "--trials", 1, *options, code=code)


def rank(context, *options, code=0):
    return run("evidence", "rank", "images/p0.png", "--context", context, *options, code=code)


@pytest.mark.parametrize("fusion", ["early", "intermediate", "late"])
def test_each_fusion_learns_three_grades(quick, fusion):
    train("--fusion", fusion)
    test = three_grades("test.jsonl", range(16, 24))
    scores = run("evidence", "eval", test, "--ranker", "ranker", "--json").json
    assert (scores["n"], len(scores["confusion"]), scores["derived"]) == (24, 3, False)
    assert (
        scores["accuracy"] > 0.9 and scores["interval"]["macro_f1"][1] >= scores["macro_f1"] > 0.9
    )


@pytest.mark.parametrize("fusion", ["early", "intermediate", "late"])
def test_each_fusion_learns_from_the_picture_alone(quick, fusion):
    def memes(name, numbers):
        rows = []
        for number in numbers:
            colour = list(COLOURS)[number % 3]
            plain = Image.new("RGB", (96, 96), COLOURS[colour])
            Image.blend(plain, noise(number), 0.3).save(f"images/p{number}.png")
            for about in COLOURS:
                sentence = f"{about} {about} {nonsense(number, len(about))[0]}"
                meme = {"image": f"p{number}.png", "text": "look"}
                rows.append(meme | {"sentence": sentence, "relevance": int(about == colour)})
        return write_rows(Path(name), *rows)

    train("--fusion", fusion, data=memes("train.jsonl", range(18)))
    test = memes("test.jsonl", range(18, 24))
    assert run("evidence", "eval", test, "--ranker", "ranker", "--json").json["macro_f1"] > 0.9


def test_background_gives_derived_pairs_and_the_giveaway_fields_go_unread(quick):
    def memes(**more):
        rows = [
            {"image": f"p{n}.png", "text": " ".join(nonsense(n)), "background": nonsense(n)[:2]}
            for n in range(12)
        ]
        return write_rows(Path("memes.jsonl"), *(row | more for row in rows))

    assert "are derived" in train(data=memes()).err
    train(data=memes(description="a", reference="b", template="c"), out="other")
    assert Path("ranker/ranker.json").read_bytes() == Path("other/ranker.json").read_bytes()
    ran = run("evidence", "eval", "memes.jsonl", "--ranker", "ranker", "--json")
    assert (ran.json["n"], ran.json["derived"]) == (48, True)
    assert "trained on 10 of these 12 memes" in ran.err


def test_tuning_is_repeatable_and_leaves_its_first_guess(quick):
    validation = three_grades("validation.jsonl", range(16, 24))
    first, second = (train("--validation", validation, "--trials", 4, "--json").json for _ in "ab")
    assert first == second and first["validation"]["memes"] == 8
    assert first["design"] != train("--validation", validation, "--json").json["design"]
    assert len(list(Path("ranker").iterdir())) == 2


def test_a_trained_ranker_scores_each_sentence_by_itself_from_any_thread(quick):
    train(data=three_grades("train.jsonl", range(1, 12), grades=(0, 2)))
    ranker, words = load_ranker(Path("ranker")), " ".join(nonsense(99))
    sentences = ["nothing alike", f"so {words}", "", "nothing alike"]
    together = ranker.rank(PICTURE, words, sentences)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: ranker.scores(PICTURE, words, [text])[0], sentences))
    assert [ranked.grade for ranked in together] == [0, 2, 0, 0]
    assert alone == pytest.approx([ranked.score for ranked in together], abs=1e-4)
    assert ranker.scores(PICTURE, words, []) == load_ranker(None).scores(PICTURE, words, []) == []


def test_rank_works_untrained_on_a_file_and_reads_the_words(quick, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.read_words", lambda picture: "SAD TOAD")
    Path("passage.txt").write_text("Taxes rose. The frog is green. A sad toad", encoding="utf-16")
    ran = rank("passage.txt", "--json")
    assert [(line["index"], line["grade"]) for line in ran.lines][::2] == [(2, 2), (0, 0)]
    assert ran.lines[1]["score"] > 0 and "SAD TOAD" in ran.err


def test_untrained_bengali_is_ranked_by_its_words_with_a_warning(quick, quick_embedders):
    ran = rank("আজ বৃষ্টি হয়েছে। পেঁয়াজের দাম বেড়েছে।" + " শেষ" * 99, "--text", "পেঁয়াজ এত দামি")
    assert ran.out.splitlines()[0].endswith("পেঁয়াজের দাম বেড়েছে।")
    assert "only shared words count" in ran.err and not quick_embedders.sentences.embedded


def test_training_on_bengali_warns_unless_the_text_model_knows_it(quick):
    rows = [
        {"image": f"p{n}.png", "text": "দাম", "context": "দাম বেড়েছে। বৃষ্টি।", "labels": [2, 0]}
        for n in range(3)
    ]
    data = write_rows(Path("bengali.jsonl"), *rows)
    ran = train("--text-model", "XLM-R", "--json", data=data)
    assert ran.json["text_model"] == "FacebookAI/xlm-roberta-base" and "script" not in ran.err
    assert "not trained on this script" in train(data=data).err


@pytest.mark.parametrize(("context", "cause"), [("pasage.txt", "not found"), ("…", "no sentence")])
def test_a_context_that_is_no_passage_is_refused(quick, context, cause):
    assert cause in rank(context, "--text", "a", code=2).err


def test_training_that_cannot_work_stops_before_any_model_runs(quick, quick_embedders):
    assert "only the grade 1 and 2" in train(data=three_grades("a", range(5), (1, 2)), code=2).err
    assert "too few memes" in train(data=three_grades("a", range(1)), code=2).err
    assert "Give --out a folder" in train(out="images/p0.png/ranker", code=2).err
    assert not quick_embedders.dinov2.embedded


def test_a_ranker_that_is_newer_edited_or_damaged_is_refused(quick):
    train()
    path = Path("ranker/ranker.json")
    manifest = json.loads(path.read_text(encoding="utf-8"))

    def refusal(**change):
        path.write_text(json.dumps(manifest | change), encoding="utf-8")
        return rank("A passage.", "--text", "a", "--ranker", "ranker", code=2).err

    assert "Upgrade" in refusal(format=2) and "Upgrade" in train(code=2).err
    assert "damaged at arrays" in refusal(arrays="../elsewhere.safetensors")
    assert "does not describe" in refusal(design=manifest["design"] | {"fusion": "early"})
    assert "not the model" in refusal(picture_model="open_clip")
    Path("ranker", manifest["arrays"]).write_bytes(b"cut")
    assert "damaged" in refusal()
    assert "has no ranker.json" in rank("A.", "--ranker", "images", code=2).err


@pytest.mark.models
def test_the_real_encoder_keeps_each_bengali_word_with_its_pieces():
    texts = ["পেঁয়াজের দাম বেড়েছে।", "THE PRICE, TODAY", "the price, today", "", "long " * 500]
    encoded = encoders.encode_texts(encoders.TEXT_MODELS["sentence"], texts).get
    assert [len(encoded(text).starts) for text in texts] == [3, 3, 3, 1, 126]
    assert len(encoded(texts[0]).pieces) > 3
    assert encoded(texts[1]).vector @ encoded(texts[2]).vector == pytest.approx(1, abs=1e-4)


@pytest.mark.models
def test_real_models_train_on_memex_and_find_the_evidence(data):
    train(data=data / "memex/adapt.jsonl")
    upstream = data / "memex/upstream-sample/sample.csv"
    assert run("evidence", "eval", upstream, "--ranker", "ranker", "--json").json["memes"] == 10
    sentences = ["Bread is baked from flour.", "Measles shots do not cause autism."]
    unrelated, related = load_ranker(None).scores(PICTURE, "UNVACCINATED KIDS", sentences)
    assert related > unrelated
