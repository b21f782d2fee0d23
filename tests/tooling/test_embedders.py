import json
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydantic import SecretStr

from tests.fakes.browser import eventually
from tests.fakes.http import Reply, serve
from tests.tooling.drawing import captioned, scene
from tests.tooling.library.helpers import JINA_KEY, HashedWords, jina, jina_options, looks, noise
from tooling import hub
from tooling.accounts import Account
from tooling.embedders import full_name, picture_embedder, sentence_encoder
from tooling.embedders.base import LazyModel, WordEmbedder
from tracebuilder.runtime.errors import ModelUnavailable, SearchError, SetupError


@pytest.fixture
def waits(monkeypatch):
    asked = []
    monkeypatch.setattr("time.sleep", asked.append)
    return asked


def test_each_embedder_has_one_spelling(tmp_path):
    assert full_name("DINOv2") == full_name("dinov2:facebook/dinov2-small")
    assert full_name("open-clip:hf-hub:a/b") == "open_clip:a/b"
    assert full_name("dinov2:.") == f"dinov2:{tmp_path.resolve()}"


@pytest.mark.parametrize(
    ("name", "options", "remedy"),
    [
        ("resnet", {}, "Choose from dinov2"),
        ("dinov2", {}, r"\.\[local\]"),
        ("open_clip", {}, r"\.\[clip\]"),
        ("jina", {"accounts": {"jina": Account(SecretStr(JINA_KEY))}}, "--upload-images"),
        ("jina", {"upload_images": True}, "JINA_API_KEY"),
        (
            "jina",
            {"upload_images": True, "accounts": {"jina": Account(SecretStr("a\nb"))}},
            "JINA_API_KEY",
        ),
    ],
)
def test_what_is_missing_is_named(monkeypatch, name, options, remedy):
    monkeypatch.setattr(hub, "installed", lambda *modules: False)
    with pytest.raises(SetupError, match=remedy):
        picture_embedder(name, **options)


@pytest.mark.slow
def test_importing_the_library_loads_nothing_heavy():
    code = "import sys, tooling.library; print({'torch', 'faiss', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"


@pytest.mark.parametrize("name", ["jina", "jina:jina-embeddings-v4"])
def test_jina_gives_unit_vectors_in_the_order_asked(name):
    pictures = [noise(seed) for seed in range(20)]
    with serve(jina) as server:
        embedder = picture_embedder(name, **jina_options(server))
        vectors = embedder.embed_pictures(pictures)
        embedder.embed_words(["red"])

    expected = np.array([looks(picture, 4) for picture in pictures])
    assert list((vectors @ expected.T).argmax(axis=1)) == list(range(20))
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert server.requests[-1].json["task"] == "retrieval.query"


def test_jina_waits_out_passing_failures(waits):
    replies = [Reply({"detail": "Slow down"}, 429, {"Retry-After": "7"}), None]
    with serve(lambda request: replies.pop(0) if replies else jina(request)) as server:
        assert len(picture_embedder("jina", **jina_options(server)).embed_words(["red"])) == 1
    assert len(waits) == 2 and waits[0] == 7


@pytest.mark.parametrize(
    ("reply", "said", "requests"),
    [
        (Reply({"detail": f"Bad key {JINA_KEY}"}, 401), "JINA_API_KEY", 1),
        (Reply({"detail": "No tokens"}, 403), "balance", 1),
        (Reply("<html>", 503), "503", 4),
        (Reply("<html>"), "one vector", 1),
        (Reply({"data": []}), "one vector", 1),
        (Reply({"data": [{"index": 0, "embedding": [None]}]}), "one vector", 1),
        (None, "Could not reach", 4),
    ],
)
def test_jina_failures_name_the_cause_and_never_the_key(waits, reply, said, requests):
    with serve(lambda request: reply) as server, pytest.raises(SearchError, match=said) as caught:
        picture_embedder("jina", **jina_options(server)).embed_words(["red"])
    assert len(server.requests) == requests
    assert JINA_KEY not in "".join(traceback.format_exception(caught.value))


def test_a_model_loads_once_for_many_threads():
    pytest.importorskip("torch")
    loads = []
    model = LazyModel("counter", lambda: loads.append(1) or object())

    def use(_):
        with model.use() as loaded:
            return loaded

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(use, range(8)))) == len(loads) == 1


@pytest.mark.slow
def test_open_clip_embeds_pictures_and_words_with_random_weights(tmp_path):
    open_clip = pytest.importorskip("open_clip")
    from safetensors.torch import save_file

    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 8, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
    }
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}), "utf-8")
    embedder = picture_embedder(f"open_clip:{tmp_path}")
    with pytest.raises(ModelUnavailable, match="Could not load"):
        embedder.embed_words(["a folder without weights"])
    save_file(open_clip.CLIP(**config).state_dict(), tmp_path / "open_clip_model.safetensors")

    pictures = embedder.embed_pictures([noise(0, (300, 40)), noise(1).convert("L")])
    words = embedder.embed_words(["a frog", "青蛙 " * 50])

    assert isinstance(embedder, WordEmbedder)
    assert pictures.shape == words.shape == (2, 16)
    assert np.allclose(np.linalg.norm([*pictures, *words], axis=1), 1, atol=1e-5)


@pytest.mark.models
def test_dinov2_puts_a_captioned_picture_nearest_its_template():
    pytest.importorskip("transformers")
    embedder = picture_embedder("dinov2")
    plain = scene(1).resize((32, 24)).resize((320, 240))
    meme, template, other = embedder.embed_pictures([captioned(plain, "WOW"), plain, noise(0)])

    assert meme @ template > meme @ other
    assert embedder is picture_embedder("dinov2:facebook/dinov2-small")
    assert not isinstance(embedder, WordEmbedder)


@pytest.mark.models
def test_sentences_keep_their_order_and_ignore_their_batch():
    pytest.importorskip("transformers")
    encoder = sentence_encoder()
    texts = ["The stock market fell sharply on Monday. " * 40, "a frog", "一只青蛙", "\ud83d"]
    vectors = encoder.embed(texts)

    assert vectors[1] @ vectors[2] > 0.8 > 0.3 > vectors[1] @ vectors[0]
    assert np.allclose(encoder.embed(["a frog"])[0], vectors[1], atol=1e-4)
    assert len(encoder.embed([])) == 0


def test_an_embedder_without_a_probe_rules_out_no_person():
    pytest.importorskip("transformers")

    assert picture_embedder("dinov2:facebook/dinov2-base").are_people(np.eye(2, 768)).all()


def test_queries_that_wait_share_a_pass_and_none_is_embedded_twice():
    encoder, passes, go = HashedWords(), [], threading.Event()
    plain, queries = encoder.embed, ["a frog", "a cat", "a dog", "a cat"]

    def embed(texts):
        passes.append(list(texts))
        assert go.wait(30)
        return plain(texts)

    encoder.embed = embed
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(encoder.embed_query, queries[0])
        eventually(lambda: passes)
        later = pool.map(encoder.embed_query, queries[1:])
        eventually(lambda: len(encoder.waiting) == 3)
        go.set()
        vectors = [first.result(), *later]

    assert np.array_equal(vectors, plain(queries))
    assert np.array_equal(encoder.embed_query("a frog"), vectors[0])
    assert passes == [["a frog"], ["a cat", "a dog"]]
