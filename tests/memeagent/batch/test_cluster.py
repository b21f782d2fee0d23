"""`--ray`, on a real Ray cluster of one node."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub import constants

from memeagent.batch.cluster import TRIES, share_out
from tests.fakes.commands import run
from tests.fakes.http import serve
from tests.fakes.models import fake_models
from tests.fakes.world import draw
from tests.tooling.library.helpers import JINA_KEY, ids, jina, jina_options, noise, write_pictures
from tooling.library import Library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray clusters need Linux")

HEAD = """
import sys, ray
context = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8,
                   _temp_dir=sys.argv[1])
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
# The first setting keeps Ray on loopback.
QUIET = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# The cluster has a home of its own, and would download its models again.
ROOT = {"PYTHONPATH": str(Path(__file__).parents[3]), "HF_HOME": constants.HF_HOME}


class Head:
    def __init__(self, process, home):
        self.process, self.home = psutil.Process(process.pid), home
        self.address = process.stdout.readline().strip()

    def run(self, *arguments, code=0, **variables):
        command = [sys.executable, "-m", "memeagent", *map(str, arguments), "--ray", self.address]
        environment = os.environ | QUIET | ROOT | {"HOME": self.home} | variables
        ran = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
        assert ran.returncode == code, ran.stderr
        return ran

    def kill_caller(self, port):
        """Kill one worker that has a connection to this port."""
        for child in self.process.children(recursive=True):
            with suppress(psutil.Error):
                if any(c.raddr and c.raddr.port == port for c in child.net_connections()):
                    return child.send_signal(signal.SIGKILL)
        raise AssertionError("no worker is calling")


@pytest.fixture(scope="module")
def head():
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, a head asks the clouds' metadata servers where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        ours = {name: value for name, value in os.environ.items() if "API_KEY" not in name}
        with subprocess.Popen(
            [sys.executable, "-c", HEAD, home],
            env=ours | QUIET | ROOT | {"HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield Head(process, home)


def memes(count):
    Path("memes").mkdir()
    return [str(draw(Path("memes", f"{number:02}.png"), number)) for number in range(count)]


def test_a_killed_worker_loses_nothing_and_repeats_no_row(head):
    names, once = memes(30), threading.Lock()
    Path("memes/zz.png").write_text("not a picture")

    def script(chat):
        if len(server.chats) >= 10 and once.acquire(blocking=False):
            head.kill_caller(server.port)
        return {"explanation": "A joke."}

    with fake_models(script) as server:
        options = ("--base-url", server.base_url, "--workers", 2, "--concurrency", 2, "--json")
        ran = head.run("explain", "memes", "--out", "out.jsonl", *options, code=1)

    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [row["image"] for row in rows] == [*names, "memes/zz.png"]
    assert [row.get("explanation") or row["kind"] for row in rows] == ["A joke."] * 30 + ["input"]
    assert [json.loads(line) for line in ran.stdout.splitlines()] == rows
    assert "A Ray worker died" in ran.stderr
    assert "For a better answer" in ran.stderr


def test_a_picture_that_kills_every_worker_costs_only_itself(head):
    names = memes(2)

    def script(chat):
        if len(server.chats) <= TRIES:
            return head.kill_caller(server.port)
        return {"reason": "It is mild.", "verdict": "no", "probability": 10}

    with fake_models(script) as server:
        options = ("--task", "offensiveness", "--base-url", server.base_url, "--concurrency", 1)
        ran = head.run("detect", "memes", "--method", "agent", *options, "--json", code=1)

    lost, decided = map(json.loads, ran.stdout.splitlines())
    assert (lost["image"], lost["kind"]) == (names[0], "failed")
    assert (decided["image"], decided["status"]) == (names[1], "decided")


def test_a_slip_in_a_path_is_reported_as_it_is_without_ray(head):
    (name,) = memes(1)
    ran = head.run("explain", name, "--library", "lost", "--base-url", "http://127.0.0.1:9", code=2)

    assert f"There is no library in {Path('lost').absolute()}" in ran.stderr


@pytest.mark.parametrize(
    "address", ["127.0.0.1:9", "ray://127.0.0.1:9", "localhost", "localhost:x"]
)
def test_an_address_without_a_cluster_is_refused_at_once(meme, address):
    assert "ray start --head" in run("explain", meme, "--ray", address, code=2).err


def test_a_missing_token_is_named(meme, monkeypatch):
    import ray

    def refuse(*args, **options):
        raise ray.exceptions.AuthenticationError("no token")

    monkeypatch.setattr(ray, "init", refuse)

    assert "auth_token" in run("explain", meme, "--ray", "auto", code=2).err


def test_library_add_survives_a_killed_worker(head, tmp_path):
    write_pictures(tmp_path / "pictures", 70)
    once = threading.Lock()

    def embed(request):
        if once.acquire(blocking=False):
            head.kill_caller(server.port)
        return jina(request)

    with serve(embed) as server:
        options = jina_options(server)
        ran = head.run(
            *("library", "add", "pictures", "--library", "lib", "--workers", 2, "--json"),
            *("--embedder", "jina", "--upload-images"),
            JINA_API_KEY=JINA_KEY,
            MEMEAGENT_JINA_URL=options["accounts"]["jina"].url,
        )
        with Library("lib", **options) as library, library.database.reading() as db:
            assert db.execute("SELECT count(*) FROM pictures_vectors").fetchone()[0] == 70
            assert ids(library.match_picture(noise(42)))[0] == "p42"

    assert json.loads(ran.stdout)["added"] == 70
    assert "A Ray worker died" in ran.stderr
    assert JINA_KEY not in ran.stdout + ran.stderr


@pytest.mark.parametrize(
    ("nodes", "workers", "gpus", "expected"),
    [
        ([{"CPU": 2}], None, True, (1, {"num_cpus": 2})),
        ([{"CPU": 2}], 3, False, (3, {"num_cpus": 0.66})),
        ([{"CPU": 16}, {"CPU": 10}, {}], None, False, (6, {"num_cpus": 4})),
        ([{"CPU": 8}, {"CPU": 12, "GPU": 2}], None, True, (2, {"num_cpus": 6, "num_gpus": 1})),
        ([{"CPU": 12, "GPU": 2}], 4, True, (4, {"num_cpus": 3, "num_gpus": 0.5})),
        ([{"CPU": 12, "GPU": 2}], None, False, (3, {"num_cpus": 4})),
        ([{}], 5, True, (5, {"num_cpus": 1})),
    ],
)
def test_workers_fit_the_nodes(nodes, workers, gpus, expected):
    assert share_out(nodes, workers, gpus) == expected
