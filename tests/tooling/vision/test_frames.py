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


def test_a_folder_does_its_videos_and_names_the_broken_one(meme):
    Path("cut.mp4").write_bytes(video("dancing.mp4", "mp4v").read_bytes()[:200])
    with fake_models(lambda chat: {"explanation": "A joke."}) as server:
        ran = run("explain", ".", "--base-url", server.base_url, "--json", code=1)

    assert [row.get("kind") for row in ran.lines] == ["input", None, None]
    assert "cut.mp4 is damaged" in ran.err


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
