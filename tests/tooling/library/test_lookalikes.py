"""Which look-alikes are confident, and that photographs of people get none."""

import numpy as np
import pytest
from PIL import Image
from pydantic import SecretStr

from tests.fakes import serpapi
from tests.fakes.http import serve
from tests.tooling.drawing import page
from tests.tooling.library.helpers import add, ids, jina, jina_options, noise, write_rows
from tooling.accounts import Account
from tooling.embedders.base import unit
from tooling.library import Library, likeness, lookalikes
from tooling.library.parts import Parts
from tooling.search import Sources
from tooling.vision.boxes import Box
from tooling.vision.pictures import load_picture
from tooling.web.search import Web
from tooling.web.urls import Domains
from tracebuilder.runtime.errors import ModelUnavailable, SetupError

LEFT, RIGHT = Box(0, 0, 96, 96), Box(96, 0, 192, 96)


def like(seed, other=50):
    """Return a picture that is near one of the library's, but no copy of it."""
    return Image.blend(noise(seed), noise(other), 0.35)


def fill(library, folder, pictures):
    for id, picture in pictures.items():
        picture.save(folder / f"{id}.png")
    rows = [{"id": id, "image": f"{id}.png"} for id in pictures]
    add(library, write_rows(folder / "cast.jsonl", *rows))
    return library


def confident(hits):
    return [hit.id for hit in hits if hit.confident]


def without_figures(monkeypatch, error=SetupError):
    def broken():
        raise error("It is not there.")

    monkeypatch.setattr(likeness, "figure_encoder", broken)


@pytest.fixture
def cast(library, tmp_path):
    return fill(library, tmp_path, {f"e{n}": noise(n) for n in range(6)})


@pytest.fixture
def pair(monkeypatch):
    """A picture of two figures, which look like `e1` and `e2`."""
    monkeypatch.setattr("tooling.library.lookalikes.find_panels", lambda picture: [LEFT, RIGHT])
    return page((192, 96), [(like(1), LEFT[:2]), (like(2), RIGHT[:2])])


def test_each_figure_has_one_confident_look_alike_and_they_come_first(cast, pair):
    hits = cast.search_picture(pair, similar=True, fill=True)

    assert {hit.id: hit.box for hit in hits[:2]} == {"e1": LEFT, "e2": RIGHT}
    assert confident(hits) == ids(hits[:2]) and len(hits) == 5


def test_a_copy_is_not_also_confident(cast):
    hits = cast.search_picture(noise(1), similar=True, fill=True)

    assert hits[0].match == "copy" and not confident(hits)


def test_two_candidates_that_fit_equally_are_both_weak_leads(cast, tmp_path):
    twin = noise(1)
    twin.paste("gray", (0, 0, 6, 6))
    hits = fill(cast, tmp_path, {"twin": twin}).search_picture(like(1), similar=True)

    assert set(ids(hits)) == {"e1", "twin"} and not confident(hits)


def test_a_photograph_of_a_person_gets_its_copy_and_no_look_alike(cast, models):
    models.figures.thumbnails.portraits = [noise(1)]

    assert cast.search_picture(like(1), similar=True, fill=True) == []
    assert ids(cast.search_picture(noise(1), similar=True, fill=True)) == ["e1"]


def test_a_drawing_beside_a_photograph_keeps_its_look_alike(cast, models, pair):
    models.figures.thumbnails.portraits = [noise(1)]
    hits = cast.search_picture(pair, 6, similar=True, fill=True)

    assert confident(hits) == ["e2"] and "e1" not in ids(hits)


@pytest.mark.parametrize("side", ["query", "library"])
@pytest.mark.parametrize("rough", [False, True], ids=["figures", "rough"])
def test_a_person_on_either_side_bars_a_look_alike(cast, models, monkeypatch, side, rough):
    if rough:
        without_figures(monkeypatch)
    query = Image.blend(noise(1), noise(50), 0.42)
    assert ids(cast.search_picture(query, similar=True)) == ["e1"]

    # Each of these is near one side only.
    portrait = like(50, 1) if side == "query" else Image.blend(noise(1), noise(50), -0.3)
    models.dinov2.portraits = models.figures.thumbnails.portraits = [portrait]
    assert cast.search_picture(query, similar=True, fill=True) == []


def test_a_rough_look_alike_is_never_confident(cast, monkeypatch):
    without_figures(monkeypatch)
    (hit,) = cast.search_picture(like(1), similar=True)

    assert hit.match == "similar" and not hit.confident


async def on_the_web(picture, library=None):
    """Return the kinds of the hits, and the kinds of match that the provider was asked for."""
    copy = {"title": "The same", "link": "https://memes.example/same"}
    with serpapi.fake_serpapi(copies=[copy]) as server:
        account = Account(SecretStr(serpapi.KEY), server.url)
        web = Web(["serpapi"], {"serpapi": account}, Domains((), ()), upload_images=True)
        found = await Sources(library, web).search_picture(picture, similar=True)
    asked = [request.query["type"] for request in server.requests if request.method == "GET"]
    return [hit.match for hit in found.hits], asked


async def test_the_web_is_not_asked_for_a_persons_look_alikes(models):
    models.figures.thumbnails.portraits = [noise(1)]

    assert await on_the_web(noise(1)) == (["copy"], ["exact_matches"])
    assert await on_the_web(noise(2)) == (["copy", "similar"], ["exact_matches", "visual_matches"])


@pytest.mark.parametrize("error", [SetupError, ModelUnavailable])
async def test_the_web_gives_only_copies_when_nothing_can_check(monkeypatch, caplog, error):
    without_figures(monkeypatch, error)

    assert await on_the_web(noise(2)) == (["copy"], ["exact_matches"])
    assert "copies only" in caplog.text and "It is not there." in caplog.text


async def test_no_local_model_checks_beside_a_hosted_embedder(models, tmp_path):
    with (
        serve(jina) as server,
        Library(tmp_path / "hosted", create=True, embedder="jina", **jina_options(server)) as one,
    ):
        fill(one, tmp_path, {"e1": noise(1)})
        assert await on_the_web(noise(2), one) == (["copy"], ["exact_matches"])

    assert not models.figures.thumbnails.embedded


@pytest.mark.models
def test_the_real_probes_tell_photographs_of_people_from_drawn_ones(data):
    def shows_person(path):
        return likeness.figure_encoder().shows_person(load_picture(data / path))

    assert shows_person("library/images/template-aag.jpg")
    assert not shows_person("sekai/images/sekai-0d5215ca.jpg")


def test_figures_stored_without_parts_rank_alike_until_reembed_adds_them(
    library, tmp_path, monkeypatch, caplog
):
    with monkeypatch.context() as earlier:
        earlier.setattr(likeness.Appearance, "with_parts", lambda appearance, parts: appearance)
        fill(library, tmp_path, {f"e{n}": noise(n) for n in range(6)})
    before = library.search_picture(like(1), similar=True, fill=True)
    assert "library reembed" in caplog.text

    library.reembed()
    monkeypatch.setattr(lookalikes, "_parts_in", None)  # No stored picture is encoded again.
    after = library.search_picture(like(1), similar=True, fill=True)

    assert ids(after) == ids(before) and confident(after) == confident(before) == ["e1"]


def test_packing_keeps_the_cosines_of_parts():
    chance = np.random.default_rng(0)
    shapes = unit(chance.normal(size=(100, 768)).astype(np.float32))
    whole = Parts(shapes, chance.uniform(-100, 100, (100, 3)).astype(np.float32))
    again = Parts.unpacked(whole.packed())

    assert abs(shapes @ again.shapes.T - shapes @ shapes.T).max() < 0.025
    assert abs(again.colours - whole.colours).max() <= 0.5
    assert len(whole.packed()) < 100 * 350


def test_a_hit_in_a_large_photograph_is_placed_in_its_own_pixels(cast):
    (hit, *_) = cast.search_picture(like(1).resize((4001, 3001)), similar=True)

    assert (hit.id, hit.box) == ("e1", (0, 0, 4001, 3001))
