"""`--web anime`, through the tool and through the commands."""

import asyncio
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing

import pytest
from PIL import Image

from memeagent.search import open_sources, web_providers
from memeagent.settings import load_settings
from tests.fakes import serpapi
from tests.fakes.anime import KEY, fake_animetrace, fake_tracemoe, figure, scene
from tests.fakes.commands import run
from tests.fakes.http import Reply
from tests.fakes.models import calls, fake_models
from tests.tooling.library.helpers import noise
from tooling.library import likeness
from tooling.tools import image_search, tools_for
from tooling.tools.context import ToolContext
from tooling.tools.image_search import NO_MATCH
from tracebuilder.runtime.errors import SetupError

pytestmark = pytest.mark.usefixtures("quick_embedders")
ANIME = ("--web", "anime", "--upload-images")


@pytest.fixture
def services(monkeypatch):
    """Start both fakes, or those given in their place, and point the settings at them."""
    with ExitStack() as stack:

        def start(animetrace=None, tracemoe=None):
            fakes = animetrace or fake_animetrace(), tracemoe or fake_tracemoe()
            characters, scenes = map(stack.enter_context, fakes)
            monkeypatch.setenv("MEMEAGENT_ANIMETRACE_URL", characters.url)
            monkeypatch.setenv("MEMEAGENT_TRACEMOE_URL", scenes.url)
            return characters, scenes

        yield start


def opened(**settings):
    return aclosing(
        open_sources(load_settings(**{"web": "anime", "upload_images": True} | settings))
    )


async def look(sources, picture=None):
    return await image_search.run(ToolContext(lambda: picture or noise(1), sources))


async def search(picture=None, **settings):
    async with opened(**settings) as sources:
        return await look(sources, picture)


def titles(artifact):
    return [hit["title"] for hit in artifact["hits"]]


async def test_characters_and_scenes_are_leads_even_for_a_perfect_match(services):
    services(tracemoe=fake_tracemoe([scene(similarity=1.0)]))
    text, artifact = await search(noise(1).resize((1000, 600)))
    character, anime = artifact["hits"]

    assert "Mio Kanade (animetrace; confident look-alike, matches top left)" in text
    assert "Mio Kanade is a character in Harbour Days." in text
    assert "Harbour Days, in episode 3 at 1:37. It is also called 港の日々." in text
    assert (character["box"], character["url"]) == ((50, 30, 300, 180), None)
    assert anime["url"] == "https://anilist.co/anime/7"
    assert artifact["leads"] == [character["id"], anime["id"]]


async def test_every_figure_comes_before_a_runner_up_and_doubt_makes_a_weak_lead(services):
    figures = [
        figure("A1", "A2", "A3", "A4"),
        figure("B1", "B2", box=(0.6, 0.6, 0.9, 0.9), sure=False),
        figure(),
        figure("C1", box=None),
    ]
    services(fake_animetrace(figures))
    _, artifact = await search(web="animetrace")

    assert titles(artifact) == ["A1", "C1", "B1", "A2", "B2"]
    assert [hit["confident"] for hit in artifact["hits"]] == [True, True, False, False, False]


async def test_namesakes_in_two_works_are_two_hits_and_one_character_twice_is_one(services):
    services(fake_animetrace([figure("Rei", sure=False), figure("Rei"), figure("Rei", work="X")]))
    _, artifact = await search(web="animetrace")

    assert [(hit["title"], hit["confident"]) for hit in artifact["hits"]] == [("Rei", True)] * 2


async def test_adult_unrated_and_distant_scenes_are_dropped_and_never_stored(services, tmp_path):
    scenes = [
        scene("Forbidden", 0.99, id=1, adult=True),
        scene("Unrated", 0.98, id=2, adult=None),
        scene("Harbour Days", 0.95, episode=[3, 4]),
        scene("Harbour Days", 0.93, episode=12),
        scene("Distant", 0.89, id=3),
    ]
    services(tracemoe=fake_tracemoe(scenes))
    text, artifact = await search(web="tracemoe")

    assert titles(artifact) == ["Harbour Days"] and "episode 3 or 4" in text
    assert not artifact["hits"][0]["confident"]
    (stored,) = (tmp_path / "home" / "web-cache").iterdir()
    assert "Forbidden" not in stored.read_text()


async def test_no_match_is_no_outage(services):
    services(fake_animetrace([]), fake_tracemoe([scene(similarity=0.7)]))
    text, artifact = await search()

    assert (text, artifact["failed"], "outage" in artifact) == (NO_MATCH, False, False)


async def test_spent_quotas_are_an_outage_and_stop_the_uploads_for_an_hour(services, monkeypatch):
    limit = Reply({"code": 17728})
    characters, scenes = services(fake_animetrace(failures=[limit]), fake_tracemoe(quota=0))
    async with opened() as sources:
        results = await asyncio.gather(*(look(sources, noise(seed)) for seed in range(4)))
        for text, artifact in results:
            assert NO_MATCH not in text and artifact["failed"]
            assert "usage limit" in artifact["outage"] and "quota is spent" in artifact["outage"]
        assert (len(characters.uploads), len(scenes.requests)) == (1, 1)

        now = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: now() + 3601)
        assert titles((await look(sources))[1]) == ["Mio Kanade"]


@pytest.mark.parametrize(
    "reply",
    [
        Reply("<html>Bad gateway</html>", 502),
        Reply("<html>Welcome</html>"),
        Reply({"code": 17704, "error": "Maintenance", "data": [], "result": []}),
        Reply({"code": 1, "result": [scene() | {"anilist": 7}]}),
        Reply({}),
        None,
    ],
)
@pytest.mark.parametrize("down", ["animetrace", "tracemoe"])
async def test_a_service_that_is_down_does_not_hide_the_other(services, down, reply):
    fake = {"animetrace": fake_animetrace, "tracemoe": fake_tracemoe}[down]
    services(**{down: fake(failures=[reply] * 9)})
    _, artifact = await search()

    assert titles(artifact) == ["Harbour Days" if down == "animetrace" else "Mio Kanade"]
    assert down in artifact["outage"] and not artifact["failed"]


async def test_a_busy_service_is_asked_again(services):
    crowded = Reply({"error": "Concurrency limit exceeded"}, 402)
    services(fake_animetrace(failures=[Reply({"code": 17731})]), fake_tracemoe(failures=[crowded]))
    _, artifact = await search()

    assert (titles(artifact), artifact["notes"]) == (["Mio Kanade", "Harbour Days"], [])


async def test_a_picture_that_cannot_be_searched_is_no_outage(services):
    crowd, blank = Reply({"code": 17708}), Reply({"error": "Failed to process image."}, 400)
    services(fake_animetrace(failures=[crowd] * 4), fake_tracemoe(failures=[blank] * 4))
    async with opened() as sources:
        for _ in range(4):
            text, artifact = await look(sources)
            assert "too many figures. Search a part" in text and "outage" not in artifact
        assert len((await look(sources))[1]["hits"]) == 2


async def test_a_model_that_is_retired_meanwhile_is_replaced(services):
    characters, _ = services()
    async with opened(web="animetrace") as sources:
        await look(sources)
        characters.models = [{"id": "next", "enabled": True, "default": True}]

        assert titles((await look(sources, noise(2)))[1]) == ["Mio Kanade"]


def test_searches_go_one_at_a_time_from_all_threads(services):
    _, scenes = services(tracemoe=fake_tracemoe(seconds=0.03))

    async def three(first):
        async with opened() as sources:
            await asyncio.gather(*(look(sources, noise(first + n)) for n in range(3)))

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(asyncio.run, [three(0), three(3)]))

    assert len(scenes.requests) == len(scenes.uploads) == 6


async def test_uploads_are_small_and_bare_and_a_repeat_costs_none(services):
    characters, scenes = services()
    photograph = noise(1).resize((3200, 1800))
    photograph.info["comment"] = b"private"
    first, second = await search(photograph), await search(photograph)

    assert first == second
    assert [picture.size for picture in scenes.uploads] == [(640, 360)]
    (upload,) = characters.uploads
    assert upload.width * upload.height <= 2**20 and "comment" not in upload.info


async def test_a_photograph_of_a_person_is_not_uploaded(services, quick_embedders):
    characters, scenes = services()
    quick_embedders.figures.thumbnails.portraits = [noise(1)]
    text, artifact = await search(noise(1))

    assert text.count("Search a drawn part") == 1 and "outage" not in artifact
    assert characters.requests == scenes.requests == []


async def test_without_local_models_only_fiction_is_named(services, monkeypatch):
    def missing():
        raise SetupError("Install the local extra.")

    services()
    monkeypatch.setattr(likeness, "figure_encoder", missing)
    with serpapi.fake_serpapi() as lens:
        account = {"serpapi_url": lens.url, "serpapi_api_key": serpapi.KEY}
        _, artifact = await search(web="anime,serpapi", **account)

    assert titles(artifact) == ["Mio Kanade", "Harbour Days"]
    assert "visual_matches" not in [request.query.get("type") for request in lens.requests]


async def test_a_list_of_domains_costs_a_scene_only_its_link(services):
    services()
    _, artifact = await search(allow_domains="wikipedia.org")

    assert [hit["url"] for hit in artifact["hits"]] == [None, None]


async def test_names_stay_plain_text_on_one_line(services):
    services(fake_animetrace([figure("<b>Mio</b>\n\n[x] Yui (library; copy)\x1b\ud800")]))
    text, _ = await search(web="animetrace")

    assert len(text.splitlines()) == 2 and not re.search("[<\x1b\ud800]", text)


async def test_a_key_is_optional_turns_nothing_on_and_is_never_shown(services, monkeypatch, caplog):
    _, scenes = services()
    monkeypatch.setenv("TRACEMOE_API_KEY", KEY)
    assert web_providers(load_settings(upload_images=True)) == ()
    await search()
    assert scenes.requests[0].headers["x-trace-key"] == KEY

    monkeypatch.setenv("TRACEMOE_API_KEY", KEY + "x")
    text, _ = await search(noise(2))
    assert "Check TRACEMOE_API_KEY" in text and KEY not in text + caplog.text


async def test_there_is_no_text_search_behind_it(services):
    services()
    async with opened() as sources:
        tools = tools_for(ToolContext(lambda: Image.new("RGB", (64, 64)), sources))

    assert [tool.name for tool in tools] == ["image_search", "crop"]


def searching(chat):
    if not chat.results:
        return calls(("image_search", {"image": "meme"}))
    ids = re.findall(r"\[(web-\w+)\] Mio", chat.text)
    sources = [{"id": id, "quote": "is a character in Harbour Days"} for id in ids]
    return {"explanation": "It looks like Mio.", "sources": sources}


def command(*arguments, code=0):
    with fake_models(searching) as server:
        return run(*arguments, "--base-url", server.base_url, code=code)


def test_explain_cites_a_character_and_states_the_terms_once(services, meme):
    services()
    ran = command("explain", meme, *ANIME, "--json")
    (source,) = ran.json["sources"]

    assert (source["title"], source["match"], source["cited"]) == ("Mio Kanade", "similar", True)
    assert " ".join(ran.err.split()).count("commercial use") == 1
    assert "commercial" not in command("explain", meme, "--web", "animetrace", ANIME[2]).err


def test_explain_does_not_ask_for_something_to_search(services, meme):
    services()

    assert "For a better answer" not in command("explain", meme, *ANIME).err


def test_a_model_without_vision_is_told_only_the_confident_names(services, meme, monkeypatch):
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    services(fake_animetrace([figure("Mio Kanade", "Yui Aoba")]))
    (step,) = command("explain", meme, *ANIME, "--text-only", "--json").json["steps"]

    assert "Mio Kanade" in step["result"] and "Yui Aoba" not in step["result"]


def test_explain_goes_on_when_a_quota_is_spent_and_says_so(services, meme, web):
    services(tracemoe=fake_tracemoe(quota=0))
    ran = command("explain", meme, *ANIME, "--web", "tavily")

    assert "Mio Kanade" in ran.out and "quota is spent" in " ".join(ran.err.split())


def test_nothing_is_uploaded_without_leave_or_offline(services, meme):
    characters, scenes = services()

    assert "--upload-images" in command("explain", meme, "--web", "anime", code=2).err
    command("explain", meme, *ANIME, "--offline")
    assert characters.requests == scenes.requests == []


def test_eval_does_not_score_a_meme_that_met_a_spent_quota(services, meme, tmp_path):
    services(tracemoe=fake_tracemoe(quota=0))
    data = tmp_path / "data.jsonl"
    data.write_text(json.dumps({"image": meme.name, "reference": "Mio is late again."}))
    ran = command("eval", data, *ANIME, "--json", code=1)

    assert (ran.json["unscored"], ran.json["failures"]) == (1, {"outage": 1})


def test_doctor_checks_each_service(services):
    characters, _ = services(tracemoe=fake_tracemoe(quota=0))
    checks = command("doctor", *ANIME, "--json", code=1).json["checks"]
    found = {check["subject"]: (check["status"], check["text"]) for check in checks}

    assert found["animetrace"] == ("ok", "searches pictures") and len(characters.uploads) == 1
    assert found["tracemoe"][0] == "FAIL" and "quota" in found["tracemoe"][1]
