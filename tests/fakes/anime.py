"""AnimeTrace and trace.moe on loopback, refusing what the real ones refuse."""

import io
import threading
import time
from contextlib import contextmanager

from PIL import Image

from tests.fakes.http import Reply, serve
from tests.fakes.serpapi import form_of

KEY = "canary456"


def figure(*names, box=(0.05, 0.05, 0.3, 0.3), sure=True, work="Harbour Days"):
    candidates = [{"character": name, "work": work} for name in names]
    return {"box": box, "box_id": "b", "not_confident": not sure, "character": candidates}


def scene(title="Harbour Days", similarity=0.96, *, id=7, adult=False, **more):
    titles = {"native": "港の日々", "romaji": title, "english": None}
    return {
        "anilist": {"id": id, "title": titles, "synonyms": [], "isAdult": adult},
        "filename": f"{title} - 03.mp4",
        "episode": 3,
        "from": 97.75,
        "to": 98.92,
        "similarity": similarity,
        "image": f"http://127.0.0.1/image/{id}",
    } | more


FIGURES, SCENES = [figure("Mio Kanade")], [scene()]


@contextmanager
def fake_animetrace(figures=FIGURES, *, failures=()):
    """The server has `.uploads`, and `.models` to change. `failures` are the first replies."""
    failures = list(failures)

    def answer(request):
        if (request.method, request.path) == ("GET", "/v1/model/list"):
            return Reply({"code": 0, "message": "success", "data": server.models})
        if (request.method, request.path) != ("POST", "/v1/search"):
            return Reply({"code": 404}, 404)
        form = form_of(request)
        if form["model"].decode() not in [one["id"] for one in server.models if one["enabled"]]:
            return Reply({"code": 17703}, 400)
        server.uploads.append(Image.open(io.BytesIO(form["file"])))
        return failures.pop(0) if failures else Reply({"code": 0, "ai": False, "data": figures})

    with serve(answer) as server:
        server.uploads = []
        server.models = [
            {"id": "retired", "enabled": False, "default": True},
            {"id": "current", "enabled": True, "default": False},
        ]
        yield server


@contextmanager
def fake_tracemoe(scenes=SCENES, *, failures=(), quota=100, seconds=0):
    """The server has `.uploads`, the searches that it served. Each takes `seconds`."""
    failures, busy = list(failures), threading.Lock()

    def answer(request):
        if (request.method, request.path) != ("POST", "/search"):
            return Reply({"error": "Method Not Allowed"}, 405)
        if request.headers.get("x-trace-key", KEY) != KEY:
            return Reply({"error": "Invalid API key"}, 403)
        if failures:
            return failures.pop(0)
        if len(server.uploads) >= quota:
            return Reply({"error": "Search quota depleted"}, 402)
        if not busy.acquire(blocking=False):
            return Reply({"error": "Concurrency limit exceeded"}, 402)
        server.uploads.append(Image.open(io.BytesIO(request.body)))
        time.sleep(seconds)
        busy.release()
        bare = "anilistInfo" not in request.query
        found = [one | {"anilist": one["anilist"]["id"]} if bare else one for one in scenes]
        return Reply({"frameCount": 1000, "error": "", "result": found})

    with serve(answer) as server:
        server.uploads = []
        yield server
