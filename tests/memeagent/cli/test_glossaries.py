"""A library from a table's address. The glossary is invented, in the shape of CHIME."""

import json
from pathlib import Path

import pytest

from tests.fakes.commands import run
from tests.fakes.http import Reply, serve
from tests.fakes.hub import fake_hub
from tests.fakes.world import draw

pytestmark = pytest.mark.usefixtures("quick_embedders")


def glossary(meaning="形容假装忙碌的样子。"):
    flags = {"profanity": False, "offense": False, "type_cn": "现象", "type_en": "experience"}
    entries = [
        ("纸船加班", meaning, "出自一段关于折纸的视频。", ["他又在纸船加班了。", "别纸船加班啦。"]),
        ("月亮不睡我也不睡觉", "指熬夜到很晚的人。", None, ["今晚月亮不睡我也不睡觉。"]),
    ]
    names = ("meme", "meaning", "origin", "examples")
    return json.dumps([dict(zip(names, entry, strict=True)) | flags for entry in entries])


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with fake_hub(monkeypatch, tmp_path / "cache") as hub:
        yield hub


def entries():
    return {entry["title"]: entry for entry in run("library", "list", "--json").lines}


def test_a_glossary_on_the_hub_becomes_a_library_and_follows_its_revisions(hub):
    address = hub.publish("lab/slang", {"data/full.json": glossary()})
    ran = run("library", "add", address)

    assert "Licence: cc-by-nc-sa-4.0" in ran.err
    assert "Warning" not in ran.err
    assert [*entries()] == ["纸船加班", "月亮不睡我也不睡觉"]
    assert entries()["纸船加班"]["kind"] == "experience"
    (hit, *_) = run("library", "search", "--text", "纸船加班", "--json").json["hits"]
    for part in ("假装忙碌", "关于折纸", "别纸船加班啦"):
        assert part in hit["text"]
    hub.publish("lab/slang", {"data/full.json": glossary("形容白费力气。")})
    assert "Added 0, updated 1, skipped 1." in run("library", "add", address).out


def test_a_glossary_at_a_url_becomes_a_library():
    text = glossary()
    with serve(lambda request: Reply(text)) as site:
        url = f"{site.url}/main/data/full.json?token=secret"
        assert "Leave out --offline" in run("library", "add", url, "--offline", code=2).err
        assert site.requests == []
        assert "Added 2" in run("library", "add", url).out
        text = glossary("形容白费力气。")
        assert "Added 0, updated 1, skipped 1." in run("library", "add", url).out


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply("Gone", 404), "status 404. Check the address"),
        (Reply("<!DOCTYPE html><p>name, text"), "gives a web page"),
        (Reply("meme,meaning\na,b", headers={"Content-Length": "99"}), "run the command again"),
    ],
)
def test_a_url_without_the_whole_table_makes_no_library(reply, message):
    with serve(lambda request: reply) as site:
        ran = run("library", "add", f"{site.url}/full.csv", "--library", "lib", code=2)

    assert message in ran.err
    assert not Path("lib").exists()


def test_a_table_brings_its_own_pictures_and_none_of_the_users(hub, tmp_path):
    private = draw(tmp_path / "private.png", "private")
    rows = [{"title": "Rex", "image": "img/rex.png"}, {"title": "Spy", "image": str(private)}]
    rex = draw(tmp_path / "rex.png", "rex").read_bytes()
    address = hub.publish("lab/cast", {"cast.jsonl": rows, "img/rex.png": rex})
    with serve(lambda request: Reply(rows[1:])) as site:
        ran = run("library", "add", address, f"{site.url}/cast.json")

    assert ran.err.count("lies outside the downloaded data set") == 2
    assert {title: entry["has_picture"] for title, entry in entries().items()} == {"Rex": True}


def test_a_folder_of_pictures_is_added_without_its_card(hub, tmp_path):
    files = {"Rex/1.png": draw(tmp_path / "rex.png", "rex").read_bytes(), "tom.md": "A cat."}
    run("library", "add", hub.publish("lab/cast", files))

    assert sorted(entries()) == ["Rex", "tom"]
