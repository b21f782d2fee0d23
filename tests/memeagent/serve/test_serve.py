"""The HTTP API of `memeagent serve`, over real sockets and against a scripted model."""

import base64
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
import pytest
from PIL import Image

from tests.fakes.browser import eventually, served
from tests.fakes.commands import run
from tests.fakes.models import calls, error, fake_models
from tests.fakes.world import FACT, draw
from tooling.vision.pictures import data_uri, load_picture

pytestmark = pytest.mark.slow


TOKEN = "canary-0123456789abcdef"
SEARCH = calls(("text_search", {"query": "lighthouse"}), thought="What is the tower?")
CROP = calls(("crop", {"box": [0, 0, 500, 250]}))
ROUTES = ("/api/explain", "/api/explain/stream")


def client(server):
    return httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False)


def connection(url):
    return closing(HTTPConnection(urlsplit(url).netloc, timeout=60))


def events(response):
    return [json.loads(line) for line in response.iter_lines()]


def load_of(http):
    info = http.get("/api/info").json()
    return info["running"], info["waiting"]


@contextmanager
def held(reply):
    """A script whose replies wait for `script.release()`, or for the end of the block."""
    released = threading.Event()

    def script(chat):
        released.wait(60)
        return reply(chat) if callable(reply) else reply

    script.release = released.set
    try:
        yield script
    finally:
        released.set()


def test_the_answer_is_what_explain_prints_as_json(meme, web):
    def script(chat):
        return "It is about guidance." if chat.results else SEARCH

    with served(script) as server, client(server) as http:
        query = {"name": str(meme), "lang": "zh"}
        answer = http.post("/api/explain", params=query, content=meme.read_bytes()).json()
    with fake_models(script) as models:
        assert answer == run("explain", meme, "--base-url", models.base_url, "--json").json
    assert "Answer in Chinese" in server.chats[0].text


def test_steps_arrive_before_the_answer_exists(meme, web):
    with (
        held("It is about guidance. \ud83d") as answer,
        served([SEARCH, CROP, lambda chat: json.dumps({"explanation": answer(chat)})]) as server,
        client(server) as http,
        http.stream("POST", "/api/explain/stream", content=meme.read_bytes()) as response,
    ):
        lines = map(json.loads, response.iter_lines())
        accepted, started, search, crop = (next(lines) for _ in range(4))
        answer.release()
        (last,) = lines

    assert (accepted["waiting"], started["event"]) == (0, "started")
    assert (search["thought"], search["hits"][0]["text"]) == ("What is the tower?", FACT)
    assert crop["step"]["box"] == [0, 0, 0.5, 0.25]
    assert last["explanation"]["explanation"].startswith("It is about guidance.")


def test_the_picture_shown_is_the_one_that_boxes_refer_to(meme):
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    load_picture(meme).save(turned, "JPEG", exif=exif)

    with served(["Hm."]) as server, client(server) as http:
        accepted = events(http.post("/api/explain/stream", content=turned.getvalue()))[0]

    shown = load_picture(base64.b64decode(accepted["picture"].partition(",")[2]))
    assert shown.size == (accepted["width"], accepted["height"]) == (120, 160)


def test_a_bad_request_is_told_what_to_change_and_costs_no_call(meme):
    picture = meme.read_bytes()
    cases = [
        ({"content": b""}, 422, "is empty"),
        ({"content": b"<svg/>"}, 422, "not a picture"),
        ({"content": picture[:200]}, 422, "damaged"),
        ({"files": {"image": picture}}, 415, "--data-binary"),
        ({"json": {"image": "meme.png"}}, 415, "--data-binary"),
        ({"content": picture, "params": {"method": "magic"}}, 422, "Choose from: agent"),
        ({"content": picture, "params": {"lang": "x" * 41}}, 422, "lang:"),
    ]
    with served(["Hm."], concurrency=1, queue=0) as server, client(server) as http:
        for route in ROUTES:
            for request, status, said in cases:
                response = http.post(route, **request)
                assert response.status_code == status
                assert said in response.json()["error"]
        assert http.get("/api/explain").json()["kind"] == "request"
        assert not server.chats
        assert http.post("/api/explain", content=picture).status_code == 200


def test_a_failing_model_is_reported_without_its_key_and_the_server_goes_on(meme, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_API_KEY", "sk-canary-key")
    refusal = error(401, "Incorrect key: sk-canary-key")

    with served([refusal, refusal, "Hm."]) as server, client(server) as http:
        plain, stream, later = (
            http.post(route, content=meme.read_bytes()) for route in (*ROUTES, ROUTES[0])
        )

    assert (plain.status_code, later.status_code) == (502, 200)
    assert events(stream)[-1] == {"event": "error", "status": 502, **plain.json()}
    assert "MEMEAGENT_API_KEY" in plain.text
    assert "canary" not in plain.text


def test_uploads_are_refused_at_the_limit_without_waiting_for_their_end(meme):
    picture = meme.read_bytes()
    with served(["Hm."], max_upload=len(picture)) as server, client(server) as http:
        with connection(server.url) as stated:
            stated.request("POST", "/api/explain", headers={"Content-Length": len(picture) + 1})
            assert stated.getresponse().status == 413
        with connection(server.url) as chunked:
            chunked.request("POST", "/api/explain", headers={"Transfer-Encoding": "chunked"})
            chunked.send(b"%x\r\n%s\r\n" % (len(picture), picture) * 2)
            assert chunked.getresponse().status == 413
        whole = http.post("/api/explain", content=bytes(5_000_000))
        in_pieces = http.post("/api/explain", content=iter([picture[:99], picture[99:]]))

    assert "Send a smaller copy" in whole.json()["error"]
    assert in_pieces.status_code == 200


def test_a_stalled_upload_gives_its_place_up(meme):
    with served(["Hm."], concurrency=1, queue=0, upload_seconds=0.5) as server:
        with connection(server.url) as stalled:
            stalled.request("POST", "/api/explain", b"some", {"Content-Length": 99})
            assert stalled.getresponse().status == 408
        with client(server) as http:
            assert http.post("/api/explain", content=meme.read_bytes()).status_code == 200


def test_beyond_the_queue_a_request_is_refused_and_the_rest_are_served_in_turn(meme):
    picture = meme.read_bytes()
    with (
        held("Hm.") as script,
        served(script, concurrency=1, queue=1) as server,
        client(server) as http,
        http.stream("POST", ROUTES[1], content=picture) as first,
        http.stream("POST", ROUTES[1], content=picture) as second,
    ):
        refused = http.post(ROUTES[0], content=picture)
        assert load_of(http) == (1, 1)
        script.release()
        first, second = events(first), events(second)

    assert (refused.status_code, refused.json()["kind"]) == (503, "busy")
    assert refused.headers["Retry-After"].isdigit()
    assert (first[0]["waiting"], second[0]["waiting"]) == (0, 1)
    assert first[-1]["event"] == second[-1]["event"] == "explanation"


@pytest.mark.parametrize("route", ROUTES)
def test_a_client_that_leaves_cancels_its_work_whether_running_or_waiting(meme, route):
    with (
        held(lambda chat: CROP if "French" in chat.text else "Hm.") as script,
        served(script, concurrency=1, queue=1) as server,
        client(server) as http,
    ):
        with connection(server.url) as running:
            running.request("POST", f"{route}?lang=fr", meme.read_bytes())
            eventually(lambda: server.chats)
            with connection(server.url) as waiting:
                waiting.request("POST", f"{route}?lang=fr", meme.read_bytes())
                eventually(lambda: load_of(http) == (1, 1))
            eventually(lambda: load_of(http) == (1, 0))
        eventually(lambda: load_of(http) == (0, 0))
        script.release()
        assert http.post("/api/explain", content=meme.read_bytes()).status_code == 200

    assert ["French" in chat.text for chat in server.chats] == [True, False]


def test_fifty_clients_at_once_each_get_their_own_answer_or_a_clear_refusal(tmp_path):
    pictures = [draw(tmp_path / "meme.png", number).read_bytes() for number in range(200)]
    numbers = {data_uri(load_picture(picture)): n for n, picture in enumerate(pictures)}
    together = threading.Barrier(50)

    def visit(first):
        outcomes = []
        with client(server) as http:
            together.wait()
            for number in range(first, 200, 50):
                response = http.post(ROUTES[number % 2], content=pictures[number])
                if response.status_code == 503:
                    script.release()
                    outcomes.append(response.json()["kind"])
                    continue
                answer = events(response)[-1]["explanation"]
                text = answer["explanation"] if number % 2 else answer
                outcomes.append("own" if text == f"Meme {number}." else text)
        return outcomes

    with (
        held(lambda chat: f"Meme {numbers[chat.urls[0]]}.") as script,
        served(script) as server,
        ThreadPoolExecutor(50) as pool,
    ):
        outcomes = Counter(outcome for some in pool.map(visit, range(50)) for outcome in some)
        with client(server) as http:
            assert load_of(http) == (0, 0)

    assert outcomes.keys() == {"own", "busy"}
    assert outcomes.total() == 200
    assert len(server.chats) == outcomes["own"] >= 40


def test_only_our_own_host_and_origin_are_served(meme):
    with served(["Hm."], allow_hosts=("Memes.example",)) as server, client(server) as http:
        port = urlsplit(server.url).port
        accepted = [
            {"Origin": server.url},
            {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"},
            {"Host": f"[::1]:{port}"},
            {"Host": "memes.example", "Origin": "https://memes.example"},
            {"Origin": "https://memes.example"},
        ]
        hosts = (
            "other.example",
            "localhost.other.example",
            "other@localhost",
            "192.0.2.1",
            "[",
            "",
        )
        origins = ("https://other.example", f"http://127.0.0.1:{port + 1}", "null", "")
        for headers in [*({"Host": h} for h in hosts), *({"Origin": o} for o in origins)]:
            assert http.get("/", headers=headers).status_code == 403, headers
            refused = http.post("/api/explain", headers=headers, content=meme.read_bytes())
            assert refused.json()["kind"] == "forbidden"
        assert not server.chats
        for headers in accepted:
            assert http.get("/api/info", headers=headers).status_code == 200, headers


def test_with_a_token_every_api_route_wants_it():
    with served(["Hm."], token=TOKEN) as server, client(server) as http:
        for path, methods in http.get("/openapi.json").json()["paths"].items():
            for given in (b"", b"Bearer wrong", b"Bearer \xe9", f"Basic {TOKEN}".encode()):
                refused = http.request(*methods, path, headers={"Authorization": given})
                assert (refused.status_code, refused.json()["kind"]) == (401, "token")
                assert TOKEN not in refused.text
        assert http.get("/api/info", headers={"Authorization": f"Bearer {TOKEN}"}).is_success
        assert "default-src 'none'" in http.get("/").headers["Content-Security-Policy"]


def test_a_follow_up_takes_a_method_and_a_post_and_says_plainly_that_a_question_is_empty(meme):
    with served(["It mocks dots.", "Because."]) as server, client(server) as http:
        first = http.post(ROUTES[0], params={"context": "Old."}, content=meme.read_bytes()).json()
        body = {"picture": base64.b64encode(meme.read_bytes()).decode(), "after": first}
        empty = http.post("/api/follow-up", json=body | {"question": "  "})
        body |= {"question": "Why?", "context": "New."}
        unknown = http.post("/api/follow-up?method=guess", json=body)
        second = http.post("/api/follow-up?method=rag", json=body).json()

    assert empty.status_code == unknown.status_code == 422
    assert "it is empty. Ask something about the meme" in empty.json()["error"]
    assert (second["method"], second["context"]) == ("rag", "New.")
    assert all(said in server.chats[1].text for said in ("Why?", "New.", "It mocks dots."))


def test_the_openapi_document_describes_every_route_and_no_page_needs_a_cdn():
    with served(["Hm."]) as server, client(server) as http:
        document = http.get("/openapi.json").json()
        assert http.get("/docs").status_code == http.get("/redoc").status_code == 404

    assert set(document["paths"]) == {
        *ROUTES,
        *(r.replace("explain", "follow-up") for r in ROUTES),
        "/api/guides",
        "/api/info",
    }
    stream = document["paths"][ROUTES[1]]["post"]
    assert "application/octet-stream" in stream["requestBody"]["content"]
    assert "Stepped" in json.dumps(stream["responses"]["200"]["content"]["application/x-ndjson"])
    for status in ("401", "413", "422", "503"):
        assert "Problem" in json.dumps(stream["responses"][status]["content"]["application/json"])


@pytest.mark.parametrize(
    ("arguments", "token", "said"),
    [
        (("--host", "0.0.0.0"), "", "MEMEAGENT_TOKEN must be set"),
        (("--host", ""), " ", "MEMEAGENT_TOKEN must be set"),
        ((), "canary", "at least 16"),
        (("--allow-host", "https://memes.example"), "", "without a scheme"),
    ],
)
def test_unsafe_settings_are_refused_before_anything_listens(monkeypatch, arguments, token, said):
    monkeypatch.setenv("MEMEAGENT_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))

    ran = run("serve", *arguments, code=2)

    assert said in ran.err
    assert "canary" not in ran.err


def test_a_port_in_use_is_said_before_any_model_is_loaded():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = run("serve", "--port", taken.getsockname()[1], code=2)

    assert "Choose another --port" in ran.err


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr("tooling.hub.installed", lambda *modules: False)

    assert '".[serve]"' in run("serve", code=2).err


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_tells_waiting_clients_and_the_token_is_never_printed(meme):
    with held("Hm.") as script, fake_models(script) as models:
        process = subprocess.Popen(
            [sys.executable, "-m", "memeagent", "serve", "--port=0", "--base-url", models.base_url],
            env=os.environ | {"MEMEAGENT_TOKEN": TOKEN},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            # A test run in the background inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            url = process.stdout.readline().strip()
            with connection(url) as waiting:
                headers = {"Authorization": f"Bearer {TOKEN}"}
                waiting.request("POST", "/api/explain", meme.read_bytes(), headers)
                eventually(lambda: models.chats)
                process.send_signal(signal.SIGINT)
                answer = json.load(waiting.getresponse())
            printed = "".join(process.communicate(timeout=60))
        finally:
            process.kill()

    assert url.startswith("http://127.0.0.1:")
    assert (answer["kind"], process.returncode) == ("stopped", 130)
    assert TOKEN not in printed
    assert "Traceback" not in printed
