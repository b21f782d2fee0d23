from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tests.tooling.drawing import saved
from tooling.vision.pictures import load_picture
from tracebuilder.runtime.errors import SetupError


def shades(sheet):
    return [
        sheet.getpixel((x * sheet.width // 4, y * sheet.height // 4))[0]
        for y in (1, 3)
        for x in (1, 3)
    ]


def video(name, codec):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*codec), 10, (96, 64))
    for frame in range(40):
        writer.write(np.full((64, 96, 3), 30 + 60 * (frame // 10), np.uint8))
    writer.release()
    return Path(name)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "mp4v"), ("a.webm", "VP80"), ("a.avi", "MJPG")]
)
def test_a_video_is_a_sheet_of_its_frames(name, codec):
    assert shades(load_picture(video(name, codec))) == pytest.approx([30, 90, 150, 210], abs=8)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "mp4v"), ("a.webm", "VP80"), ("a.avi", "MJPG")]
)
def test_the_end_of_a_video_is_shown_and_a_cut_one_is_refused(name, codec):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*codec), 10, (96, 64))
    for frame in range(100):
        writer.write(np.full((64, 96, 3), 250 if frame >= 95 else 2 * frame, np.uint8))
    writer.release()
    data = Path(name).read_bytes()
    half = data[: len(data) // 2]

    assert shades(load_picture(data))[-1] == pytest.approx(250, abs=8)
    for damaged in (half, half.ljust(len(data), b"\0")):
        with pytest.raises(SetupError, match="damaged or cut short"):
            load_picture(damaged)


def test_a_video_that_overstates_its_frames_is_shown_to_its_real_end():
    data = bytearray(video("a.avi", "MJPG").read_bytes())
    length = data.index(b"strh") + 40
    data[length : length + 4] = (400).to_bytes(4, "little")

    assert shades(load_picture(bytes(data))) == pytest.approx([30, 90, 150, 210], abs=8)


def test_a_folder_does_its_videos_and_names_the_broken_one(meme):
    Path("cut.mp4").write_bytes(video("dancing.mp4", "mp4v").read_bytes()[:200])
    with fake_models(lambda chat: {"explanation": "A joke."}) as server:
        ran = run("explain", ".", "--base-url", server.base_url, "--json", code=1)

    assert [row.get("kind") for row in ran.lines] == ["input", None, None]
    assert "cut.mp4 is damaged" in ran.err


def test_a_verdict_says_that_it_rests_on_a_few_frames():
    with fake_models(lambda chat: {"reason": "No.", "verdict": "no", "probability": 5}) as server:
        command = (
            "detect",
            video("a.mp4", "mp4v"),
            "--task",
            "hate",
            "--base-url",
            server.base_url,
        )
        [row], printed = run(*command, "--json").lines, run(*command).out

    assert "4 of its frames" in row["notice"] and "4 of its frames" in printed


def test_an_explanation_says_that_it_rests_on_a_few_frames(meme):
    with fake_models(lambda chat: {"explanation": "A joke."}) as server:
        command = ("explain", video("a.mp4", "mp4v"), meme, "--base-url", server.base_url)
        rows, printed = run(*command, "--json").lines, run(*command, "--out", "out.csv").out

    assert "4 of its frames" in rows[0]["notice"] and rows[1]["notice"] is None
    assert printed.count("4 of its frames") == 1
    assert Path("out.csv").read_text("utf-8").count("4 of its frames") == 1


def test_a_playlist_never_reaches_the_decoder():
    playlist = f"ffconcat version 1.0\nfile {video('a.mp4', 'mp4v').absolute()}\n"
    with pytest.raises(SetupError, match="not a picture"):
        load_picture(playlist.encode())


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG"])
def test_frames_that_are_held_are_shown(format):
    first, *rest = (Image.new("RGB", (64, 64), (10 * n,) * 3) for n in range(20))
    times = [2000 if n in (3, 16) else 40 for n in range(20)]
    data = saved(first, format, save_all=True, append_images=rest, duration=times, lossless=True)

    assert shades(load_picture(data)) == [0, 30, 160, 190]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_large_photograph_is_reduced_and_still_turned_upright(format):
    exif = Image.Exif()
    exif[0x112] = 6
    data = saved(Image.new("RGB", (800, 600), "red"), format, exif=exif)

    assert load_picture(data, enough=300).size == (300, 400)
