"""Jina's hosted embeddings, over plain HTTP. They need no torch, but pictures leave the machine."""

import base64
import threading
from collections.abc import Sequence
from time import sleep
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from tooling.embedders.base import Vectors, in_batches
from tooling.errors import BadInput, SearchError
from tooling.images import encode

if TYPE_CHECKING:
    import httpx

JINA_URL = "https://api.jina.ai/v1/embeddings"
DEFAULT_MODEL = "jina-clip-v2"

_BATCH = 16
_PIXELS = 512 * 512  # Jina bills by the tile of this size.
_WAITS = (1.0, 4.0, 15.0)
_LONGEST_WAIT = 60.0
_PASSING = {408, 429, 500, 502, 503, 504}
_REMEDIES = {
    400: "Check the model's name, and that it takes pictures.",
    401: "Check JINA_API_KEY.",
    403: "The key's balance is empty: top it up.",
    429: "The rate limit was reached: try again in a minute.",
}
_AT_ONCE = threading.BoundedSemaphore(5)  # The free tier's limit.


class Jina:
    def __init__(self, model: str, key: str, url: str = JINA_URL) -> None:
        self.name = f"jina:{model}"
        self.sure: float | None = None
        self._model = model
        self._key = key.strip()
        self._url = url
        if not (self._key.isascii() and self._key.isprintable()):
            raise BadInput("JINA_API_KEY holds characters that no key has. Copy it again.")

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        # jina-clip takes no task for documents; later models need the one that pairs with queries.
        task = None if self._model.startswith("jina-clip") else "retrieval.passage"
        return in_batches(
            pictures, _BATCH, lambda some: self._embed([_as_input(one) for one in some], task)
        )

    def embed_words(self, texts: Sequence[str]) -> Vectors:
        inputs = [{"text": text} for text in texts]
        return in_batches(inputs, _BATCH, lambda some: self._embed(some, "retrieval.query"))

    def _embed(self, inputs: Sequence[dict[str, str]], task: str | None) -> Vectors:
        body: dict[str, Any] = {"model": self._model, "input": list(inputs)}
        reply = self._post(body | {"task": task} if task else body)
        try:
            by_index = {item["index"]: item["embedding"] for item in reply.json()["data"]}
            rows = np.array([by_index[index] for index in range(len(inputs))], dtype=np.float32)
            if rows.ndim == 2 and rows.size and np.isfinite(rows).all():
                return rows
        except (ValueError, KeyError, TypeError):
            pass
        raise SearchError("Jina's reply did not hold one vector for each input. Try again later.")

    def _post(self, body: dict[str, Any]) -> "httpx.Response":
        import httpx

        headers = {"Authorization": f"Bearer {self._key}"}
        for wait in (*_WAITS, None):
            try:
                with _AT_ONCE:
                    reply = httpx.post(self._url, json=body, headers=headers, timeout=60)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                # Only the type is kept: the error holds the request, and so the key.
                failure = f"Could not reach Jina ({type(error).__name__}). Check the connection."
                asked = ""
            else:
                if reply.is_success:
                    return reply
                failure = self._describe(reply)
                if reply.status_code not in _PASSING:
                    break
                asked = reply.headers.get("Retry-After", "")
            if wait is not None:
                sleep(min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else wait)
        raise SearchError(failure)

    def _describe(self, reply: "httpx.Response") -> str:
        try:
            detail = str(reply.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = reply.reason_phrase
        detail = detail.replace(self._key, "[key]")[:200]
        remedy = _REMEDIES.get(reply.status_code, "Try again later.")
        return f"Jina answered {reply.status_code} ({detail}). {remedy}"


def _as_input(picture: Image.Image) -> dict[str, str]:
    return {"image": base64.b64encode(encode(picture, max_pixels=_PIXELS)).decode("ascii")}
