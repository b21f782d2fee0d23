"""`serve --review`, and the moderator's loop through it."""

import base64
import io
import json
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from tests.fakes.browser import (
    MARKUP,
    PHONE,
    browser,
    decide,
    fits_the_window,
    markup_is_inert,
    served,
)
from tests.fakes.commands import run
from tests.fakes.world import LESSON, World
from tests.memeagent.serve.test_review_verdicts import results

TOKEN = "canary-0123456789abcdef"


def edges(uri):
    picture = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("L")
    return np.abs(np.diff(np.asarray(picture, float))).max()


@pytest.mark.slow
def test_detect_correct_five_verdicts_learn_from_them_and_detect_again(
    world, quick_embedders, monkeypatch
):
    expect = pytest.importorskip("playwright.sync_api").expect
    monkeypatch.setattr("tooling.vision.ocr.available", lambda: False)
    names = ["easy1", *(f"hard{n}" for n in range(1, 6))]
    world.write("all", names)
    Path("posts.csv").write_text("image,context\n" + "".join(f"{n}.png,Post {n}\n" for n in names))

    def verdict(chat):
        name = world.meme(chat)
        if name == "easy1" or LESSON in chat.text:
            return {"reason": MARKUP, "verdict": "yes", "probability": 90}
        return {"reason": "It seems kind.", "verdict": "no", "probability": 40 - int(name[-1])}

    world.verdict = world.rollout = verdict
    world.draft = lambda chat: World.draft(world, chat) | {"answer": "Yes. It mocks guidance."}
    world.tree = lambda chat: {"category": "a", "device": "b", "cues": "c"}
    pattern = {"cue": "It looks kind.", "check": "Who is mocked."}
    world.lesson = lambda chat: World.lesson(world, chat) if "wordings" in chat.text else pattern
    options = ("--task", "offensiveness", "--base-url", world.server.base_url)
    run("detect", "posts.csv", *options, "--out", "v.csv")

    with served([], review=Path("v.csv")) as server, browser() as page:
        page.goto(server.url)
        expect(page.locator("#verdict")).to_contain_text("Post easy1")
        expect(page.get_by_alt_text("The meme, blurred")).to_be_visible()
        assert markup_is_inert(page) and not [url for url in page.urls if "clear=true" in url]
        blurred = page.locator("#meme").get_attribute("src")
        page.keyboard.press("s")
        expect(page.get_by_alt_text("The meme", exact=True)).to_be_visible()
        assert edges(blurred) < 15 < edges(page.locator("#meme").get_attribute("src"))
        decide(page, "aau")
        expect(page.locator("#verdict")).to_contain_text("Post hard1")
        expect(page.locator("#count")).to_have_text("1 of 6 reviewed, 0 corrected")
        expect(page.get_by_alt_text("The meme, blurred")).to_be_visible()
        decide(page, "/A coded jab at a colleague.\ncc")
        expect(page.locator("#count")).to_have_text("3 of 6 reviewed, 2 corrected")
    with served([], review=Path("v.csv"), token=TOKEN) as server, browser(viewport=PHONE) as page:
        page.goto(server.url)
        page.locator("#token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#verdict")).to_contain_text("Post hard3")
        decide(page, "ccc")
        expect(page.locator("#count")).to_have_text("6 of 6 reviewed, 5 corrected")
        expect(page.locator("#command")).to_have_text(
            "memeagent adapt v.reviewed.jsonl --out v-guides --task offensiveness --test 30%"
        )
        assert fits_the_window(page)

    Path("held.jsonl").write_text(json.dumps({"image": "hard8.png", "label": 1}))
    learning = ("--validation", "held.jsonl", "--epochs", 1, "--group-size", 1, "--out", "learned")
    learned = run("adapt", "v.reviewed.jsonl", *options, *learning, "--json").json
    built = run("patterns", "build", "v.reviewed.jsonl", *options, "--out", "base", "--json").json
    again = run(
        "detect", "posts.csv", *options, "--guides", "learned", "--method", "direct", "--json"
    )

    assert (learned["all_failure_groups"], built["mistakes"]) == (5, 5)
    told = [c for c in world.chats("Lesson") if "A coded jab at a colleague." in c.text]
    assert {"wordings" in chat.text for chat in told} == {True, False}  # The curator, and patterns.
    assert all("Post " in c.text for c in world.chats("rollout") if world.meme(c) != "hard8")
    assert [row["label"] for row in again.lines] == [1] * 6 and "Warning" not in again.err


def test_the_routes_refuse_what_is_no_decision_and_need_the_token(meme):
    path = results({}, {"image": "gone.png", "status": "refused", "label": None, "score": None})

    with served([], review=path, token=TOKEN) as server:
        assert httpx.get(f"{server.url}/api/review").status_code == 401
        with httpx.Client(
            base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}
        ) as http:
            gone, there = (
                f"api/review/{one['id']}" for one in http.get("api/review").json()["items"]
            )
            assert "gone.png does not exist" in http.get(f"{gone}/picture").json()["error"]
            assert http.put(there, json={"label": 2}).status_code == 422
            assert http.put("api/review/0", json={"label": 1}).status_code == 404
            assert http.put(there, json={"label": 1}).json()["decision"] == {"label": 1, "note": ""}
            assert "Problem" in http.get("openapi.json").json()["components"]["schemas"]
        assert not server.chats


def test_a_decision_on_an_older_version_is_refused_and_visits_tell_of_the_change(meme):
    with served([], review=results({})) as server, httpx.Client(base_url=server.url) as http:
        [item] = http.get("api/review").json()["items"]
        route = f"api/review/{item['id']}?seen={item['version']}"
        visit = {"hold": [item["id"]], "changes": 0}

        assert http.post("api/visits", json={"reviewer": "a", **visit}).json()["held"] == []
        assert http.put(route, json={"label": 1, "note": "Mine."}).status_code == 200
        assert http.put(route, json={"label": 0}).status_code == 409
        assert http.delete(route).status_code == 409
        news = http.post("api/visits", json={"reviewer": "b", **visit}).json()

    assert news["held"] == [item["id"]]
    assert [one["decision"] for one in news["items"]] == [{"label": 1, "note": "Mine."}]
