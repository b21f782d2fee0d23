"""Data sets that are named by a Hugging Face address."""

import asyncio
import io
import logging
from pathlib import Path, PureWindowsPath

import pytest

import memeagent
from memeagent.datasets import read_dataset
from tests.fakes.commands import run
from tests.fakes.hub import TOKEN, fake_hub
from tests.fakes.models import fake_models
from tests.fakes.world import draw, scores
from tooling.hub_datasets import Hub
from tracebuilder.runtime.errors import SetupError

ADDRESS = "hf://datasets/lab/drawings"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with fake_hub(monkeypatch, tmp_path / "cache") as hub:
        yield hub


def picture(seed):
    return draw(Path("drawn.png"), seed).read_bytes()


def table(*names, folder="images/", label="1"):
    return [{"image": f"{folder}{n}.png", "reference": f"On {n}.", "label": label} for n in names]


def pictures(*names, folder="images/"):
    return {f"{folder}{name}.png": picture(name) for name in names}


def parquet(*names):
    pyarrow = pytest.importorskip("pyarrow")
    from pyarrow.parquet import write_table

    rows = [{"image": {"bytes": picture(n), "path": None}, "reference": f"On {n}."} for n in names]
    write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def drawings(hub):
    files = {"metadata.jsonl": table("a", "b"), "old.json": "[]", "film.mp4": "..."}
    hub.publish("lab/drawings", files | pictures("a", "b", "unused"))
    return hub


def references(address, **options):
    memes, problems = read_dataset(address, **options)
    assert problems == []
    return [meme.reference for meme in memes]


def refusal(address, **options):
    with pytest.raises(SetupError) as raised:
        read_dataset(address, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    "address",
    [
        ADDRESS,
        f"{ADDRESS}/",
        f"{ADDRESS}@main/metadata.jsonl",
        Path(ADDRESS),
        PureWindowsPath(ADDRESS),
        Path("https://huggingface.co/datasets/lab/drawings/blob/main/metadata.jsonl"),
    ],
    ids=repr,
)
def test_a_table_comes_with_only_the_pictures_that_it_names(drawings, address):
    assert references(address) == ["On a.", "On b."]
    assert drawings.downloads == ["images/a.png", "images/b.png", "metadata.jsonl"]


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("---\nlicense: mit\n---\n", "mit"),
        ("---\nlicense: [mit, cc0-1.0]\n---\n", "mit, cc0-1.0"),
        ("---\nlicense: other\nlicense_name: research-only\n---\n", "research-only"),
        ("---\nlicense: [\n---\n", "none is stated"),
        (None, "none is stated"),
    ],
)
def test_the_licence_is_shown_each_time(hub, caplog, card, licence):
    hub.publish("lab/drawings", {"rows.jsonl": table("a")} | pictures("a"), card=card)
    caplog.set_level(logging.INFO, "tooling")
    references(ADDRESS)
    references(ADDRESS, hub=Hub(offline=True))

    assert caplog.text.count(f"Licence: {licence}. ") == 2


def test_progress_runs_to_its_end_and_nothing_is_told_about_the_machine(drawings):
    told = []
    references(ADDRESS, hub=Hub(progress=lambda *stage: told.append(stage)))

    assert told[-1] == ("Downloading 2 files (MB)", 1, 1)
    for request in drawings.server.requests:
        assert "/datasets/lab/drawings" in request.path
        assert "torch" not in request.headers["User-Agent"]


def test_a_revision_is_kept_to_while_main_moves_on(drawings):
    commit, _ = drawings.revisions["lab/drawings"]["main"]
    assert references(ADDRESS) == ["On a.", "On b."]
    drawings.publish("lab/drawings", {"rows.jsonl": table("c")} | pictures("c"))
    drawings.publish("lab/drawings", {"rows.jsonl": table("d")} | pictures("d"), "refs/pr/3")

    assert references(ADDRESS) == ["On c."]
    assert references(f"{ADDRESS}@{commit}") == ["On a.", "On b."]
    assert references(f"{ADDRESS}@refs/pr/3/rows.jsonl") == ["On d."]


@pytest.mark.parametrize(
    "shard", ["data/{}-0000{}-of-00002.parquet", "data/{}-0000{}-of-00002-9f{}.parquet"]
)
def test_splits_are_listed_and_each_is_read_with_all_its_shards(hub, shard):
    files = {shard.format("train", n, n): parquet(name) for n, name in enumerate("ab")}
    hub.publish("lab/drawings", files | {shard.format("test", 0, 0): parquet("c")})

    assert refusal(ADDRESS).endswith(f"Name one:\n  {ADDRESS}/data/test\n  {ADDRESS}/data/train")
    assert hub.downloads == []
    assert references(f"{ADDRESS}/data/test") == ["On c."]
    assert references(f"{ADDRESS}/data/train") == ["On a.", "On b."]


def test_the_hubs_own_conversion_to_parquet_is_read(hub):
    files = {f"default/train/000{n}.parquet": parquet(name) for n, name in enumerate("ab")}
    hub.publish("lab/drawings", files, "refs/convert/parquet")

    assert references(f"{ADDRESS}@refs/convert/parquet") == ["On a.", "On b."]


def test_a_folder_of_pictures_and_notes_is_read(hub):
    hub.publish("lab/drawings", pictures("a", folder="val/") | {"val/a.txt": "On a."})

    assert references(ADDRESS) == references(f"{ADDRESS}/val") == ["On a."]


def test_a_bare_name_finds_its_picture_in_another_folder_and_format(hub):
    hub.publish("lab/drawings", {"ann/dev.csv": "img,reference\nA.jpg,On a."} | pictures("a"))

    assert references(ADDRESS) == ["On a."]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://datasets/lab/nothing", "has no data set lab/nothing. Check the name"),
        (f"{ADDRESS}@v9", "has no revision 'v9'"),
        (f"{ADDRESS}/test.jsonl", "has no 'test.jsonl'. It has: metadata.jsonl"),
        ("hf://lab/drawings", "Write it as hf://datasets/OWNER/NAME"),
        ("hf://datasets/lab", "Write it as hf://datasets/OWNER/NAME"),
        ("hf://datasets/lab/zipped", "no table and no picture, only all.zip"),
    ],
)
def test_a_wrong_address_is_named_before_any_model_is_called(drawings, address, message):
    drawings.publish("lab/zipped", {"all.zip": "PK"})
    with fake_models(lambda chat: "OK") as server:
        ran = run("eval", address, "--base-url", server.base_url, code=2)

    assert message in ran.err
    assert server.chats == []


def test_a_gated_set_says_how_to_get_in_and_no_token_is_shown(drawings, monkeypatch):
    drawings.gated.add("lab/drawings")
    assert "gated. Accept its terms at https://huggingface.co/datasets/lab/d" in refusal(ADDRESS)
    monkeypatch.setenv("HF_TOKEN", "hf_expiredlastyear")
    assert refusal(ADDRESS).startswith("Hugging Face refused your token.")
    assert "hf_expired" not in refusal(ADDRESS)
    monkeypatch.setenv("HF_TOKEN", TOKEN)

    assert references(ADDRESS) == ["On a.", "On b."]


def test_half_a_download_is_never_read_and_the_same_command_finishes_it(drawings):
    drawings.cut_off.add("images/b.png")
    assert "did not finish" in (message := refusal(ADDRESS))
    assert "the same command resumes" in message
    assert "it lacks images/b.png" in refusal(ADDRESS, hub=Hub(offline=True))
    drawings.cut_off.clear()
    drawings.server.requests.clear()

    assert references(ADDRESS) == ["On a.", "On b."]
    assert drawings.downloads == ["images/b.png"]


@pytest.mark.parametrize(("bad", "downloaded"), [(0, 22), (25, 30)])
def test_a_limit_downloads_little_more_than_the_rows_that_it_takes(hub, bad, downloaded):
    names = [f"n{number}" for number in range(30)]
    rows = [{"image": f"{n}.jpg", "reference": None if n in names[:bad] else n} for n in names]
    hub.publish("lab/drawings", {"rows.jsonl": rows} | pictures(*names))

    assert [meme.reference for meme in read_dataset(ADDRESS, limit=2).memes] == names[bad:][:2]
    assert len(hub.downloads) == 1 + downloaded


async def test_a_cancelled_command_stops_downloading(drawings):
    async def read():
        task = asyncio.current_task()
        read_dataset(ADDRESS, hub=Hub(progress=lambda *_: task.cancel()))

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(read())

    assert drawings.downloads == ["metadata.jsonl"]


def test_a_downloaded_set_is_read_while_the_hub_is_down(drawings):
    drawings.is_down = True
    assert "did not finish" in refusal(ADDRESS)
    drawings.is_down = False
    references(ADDRESS)
    drawings.is_down = True

    assert references(ADDRESS) == ["On a.", "On b."]


def test_a_strangers_table_cannot_name_the_users_own_pictures(hub, tmp_path):
    private = draw(tmp_path / "private.png", "private")
    names = [str(private), "../../../../../../private.png", "images/a.png"]
    rows = [{"image": name, "reference": "Words."} for name in names]
    hub.publish("lab/drawings", {"rows.jsonl": rows} | pictures("a"))
    memes, problems = read_dataset(ADDRESS)

    assert [meme.id for meme in memes] == ["images/a.png"]
    assert ["lies outside the downloaded data set" in one for one in problems] == [True, True]


def answer(chat):
    replies = {"Scores": scores(4), "rollout": {"explanation": "A joke."}}
    return replies.get(chat.kind, {"verdict": "yes", "reason": "It is."})


COMMANDS = {
    "explain": ("explain", ADDRESS),
    "detect": ("detect", ADDRESS, "--task", "humour"),
    "eval": ("eval", ADDRESS),
    "eval --task": ("eval", ADDRESS, "--task", "humour"),
    "adapt": ("adapt", ADDRESS, "--out", "out", "--dry-run"),
    "adapt --task": ("adapt", ADDRESS, "--out", "out", "--dry-run", "--task", "humour"),
    "--validation": ("adapt", "own.csv", "--validation", ADDRESS, "--out", "out", "--dry-run"),
}
OTHERS = {
    "patterns": ("patterns", "build", ADDRESS, "--task", "humour", "--out", "out"),
    "--pool": ("detect", "own.png", "--task", "humour", "--method", "mind", "--pool", ADDRESS),
    "evidence": ("evidence", "eval", ADDRESS),
    "library": ("library", "add", ADDRESS),
}


@pytest.fixture
def server(monkeypatch):
    Path("own.csv").write_text(f"image,reference\n{draw(Path('own.png'), 'own')},Mine.", "utf-8")
    with fake_models(answer) as server:
        monkeypatch.setenv("MEMEAGENT_BASE_URL", server.base_url)
        yield server


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_take_an_address_and_then_work_offline(drawings, server, command):
    assert "Licence: cc-by-nc-sa-4.0" in run(*COMMANDS[command]).err
    drawings.server.requests.clear()
    run(*COMMANDS[command], "--offline")

    assert drawings.server.requests == []


@pytest.mark.parametrize("command", COMMANDS | OTHERS)
def test_nothing_is_downloaded_offline(drawings, server, monkeypatch, command):
    monkeypatch.setenv("MEMEAGENT_OFFLINE", "1")
    ran = run(*(COMMANDS | OTHERS)[command], code=2)

    assert "has not been downloaded. Run the command once without --offline." in ran.err
    assert drawings.server.requests == []


def test_a_program_gives_an_address_and_its_rows_record_it(drawings, server):
    summary, rows = memeagent.evaluate(ADDRESS)

    assert (summary["n"], summary["scores"]["total"], summary["checklist"]) == (2, 12, None)
    assert rows[0]["conditions"]["data"] == ADDRESS
