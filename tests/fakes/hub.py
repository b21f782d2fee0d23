"""Hugging Face's hub on loopback, as far as `huggingface_hub` needs it to download data sets."""

import hashlib
import json
import re
from contextlib import contextmanager
from urllib.parse import unquote

from huggingface_hub import constants

from tests.fakes.http import Reply, serve

TOKEN = "hf_averysecrettoken"
CARD = "---\nlicense: cc-by-nc-sa-4.0\n---\n# A set of drawings\n"

_INFO = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+))?")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def as_bytes(content):
    if isinstance(content, list):
        content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
    return content.encode() if isinstance(content, str) else content


def _hash(data):
    return hashlib.sha1(data).hexdigest()


def _refusal(status, code):
    return Reply({"error": code}, status, {"X-Error-Code": code})


class FakeHub:
    def __init__(self):
        self.revisions = {}
        self.gated = set()
        """The data sets whose files need `TOKEN`. As on the hub, anyone can list them."""
        self.cut_off = set()
        """The files whose download ends half way."""
        self.is_down = False

    def publish(self, name, files, revision="main", card=CARD):
        """Publish a revision, and return its address. A list of rows is saved as JSON Lines."""
        files = {".gitattributes": "", **({"README.md": card} if card else {}), **files}
        files = {path: as_bytes(content) for path, content in files.items()}
        commit = _hash(repr(sorted(files.items())).encode())
        self.revisions.setdefault(name, {}).update(
            dict.fromkeys((revision, commit), (commit, files))
        )
        return f"hf://datasets/{name}"

    @property
    def downloads(self):
        """The files that were sent, but for the two that every data set has."""
        asked = (_FILE.fullmatch(one.path) for one in self.server.requests if one.method == "GET")
        files = {unquote(found[3]) for found in asked if found}
        return sorted(files - {"README.md", ".gitattributes"})

    def __call__(self, request):
        info, file = _INFO.fullmatch(request.path), _FILE.fullmatch(request.path)
        token = request.headers.get("Authorization")
        if self.is_down or not (info or file):
            return None
        if token not in (None, f"Bearer {TOKEN}"):
            message = "Invalid credentials in Authorization header"
            return Reply({"error": message}, 401, {"X-Error-Message": message})
        name, revision = (info[1], info[3] or "main") if info else (file[1], file[2])
        if name not in self.revisions:  # The hub does not tell strangers whether a name exists.
            return _refusal(404, "RepoNotFound") if token else Reply({"error": "Invalid"}, 401)
        if unquote(revision) not in self.revisions[name]:
            return _refusal(404, "RevisionNotFound")
        commit, files = self.revisions[name][unquote(revision)]
        if info and info[2] == "tree":
            return Reply(
                [
                    {"type": "file", "path": path, "size": len(data), "oid": _hash(data)}
                    for path, data in files.items()
                ]
            )
        if info:
            return Reply({"id": name, "sha": commit})
        if name in self.gated and not token and file[3] != "README.md":
            return _refusal(401, "GatedRepo")
        if (data := files.get(path := unquote(file[3]))) is None:
            return _refusal(404, "EntryNotFound")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_hash(data)}"'}
        sent = data[: len(data) // 2] if path in self.cut_off else data
        return Reply(sent, headers=headers | {"Content-Length": str(len(data))})


@contextmanager
def fake_hub(monkeypatch, folder):
    """Yield a `FakeHub` that this process and its children use, with empty caches in `folder`."""
    hub = FakeHub()
    with serve(hub) as hub.server:
        url = hub.server.url
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HOME", str(folder / "hf"))
        for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
            monkeypatch.setenv(name, "")
            monkeypatch.delenv(name)
        # The library has read the variables already.
        values = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(folder / "hf" / "hub"),
            "HF_TOKEN_PATH": str(folder / "hf" / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": False,
        }
        for name, value in values.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.file_download.time", _NoWaiting)
        monkeypatch.setattr("tooling.tables.downloaded.user_cache_path", lambda *_, **__: folder)
        yield hub


class _NoWaiting:
    @staticmethod
    def sleep(seconds):
        pass
