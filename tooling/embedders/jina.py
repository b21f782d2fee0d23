"""Jina's hosted embeddings, over plain HTTP. They need no torch, but pictures leave the machine."""

import base64
import threading
from collections.abc import Sequence
from typing import Any

import httpx
import numpy as np
from PIL import Image

from tooling.embedders.base import PictureEmbedder, Vectors, in_batches
from tooling.vision.pictures import encode
from tracebuilder.runtime.errors import SearchError
from tracebuilder.runtime.retries import retried, retry_after

_BATCH = 16
_PIXELS = 512 * 512  # Jina bills by the tile of this size.
_RETRIES = 3
_PASSING = {408, 429, 500, 502, 503, 504}
_REMEDIES = {
    400: "Check the model's name, and that it takes pictures.",
    401: "Check JINA_API_KEY.",
    403: "The key's balance is empty: top it up.",
    429: "The rate limit was reached: try again in a minute.",
}
_AT_ONCE = threading.BoundedSemaphore(5)  # The free tier's limit.


class Jina(PictureEmbedder):
    service = "jina"
    default_model = "jina-clip-v2"
    default_url = "https://api.jina.ai/v1/embeddings"

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        # jina-clip takes no task for documents; later models need the one that pairs with queries.
        task = None if self.model.startswith("jina-clip") else "retrieval.passage"
        return in_batches(
            pictures, _BATCH, lambda some: self._embed([_as_input(one) for one in some], task)
        )

    def embed_words(self, texts: Sequence[str]) -> Vectors:
        inputs = [{"text": text} for text in texts]
        return in_batches(inputs, _BATCH, lambda some: self._embed(some, "retrieval.query"))

    def _embed(self, inputs: Sequence[dict[str, str]], task: str | None) -> Vectors:
        body: dict[str, Any] = {"model": self.model, "input": list(inputs)}
        reply = self._post(body | {"task": task} if task else body)
        try:
            by_index = {item["index"]: item["embedding"] for item in reply.json()["data"]}
            rows = np.array([by_index[index] for index in range(len(inputs))], dtype=np.float32)
            if rows.ndim == 2 and rows.size and np.isfinite(rows).all():
                return rows
        except (ValueError, KeyError, TypeError):
            pass
        raise SearchError("Jina's reply did not hold one vector for each input. Try again later.")

    @retried
    def _post(self, body: dict[str, Any]) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self.key}"}
        try:
            with _AT_ONCE:
                reply = httpx.post(self.url, json=body, headers=headers, timeout=60)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # Only the type is kept: the error holds the request, and so the key.
            failure = f"Could not reach Jina ({type(error).__name__}). Check the connection."
        else:
            if reply.is_success:
                return reply
            retries = _RETRIES if reply.status_code in _PASSING else 0
            wait = retry_after(reply.headers)
            raise SearchError(self._describe(reply), retries=retries, wait=wait)
        raise SearchError(failure, retries=_RETRIES)

    def _describe(self, reply: httpx.Response) -> str:
        try:
            detail = str(reply.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = reply.reason_phrase
        detail = detail.replace(self.key, "[key]")[:200]
        remedy = _REMEDIES.get(reply.status_code, "Try again later.")
        return f"Jina answered {reply.status_code} ({detail}). {remedy}"


def _as_input(picture: Image.Image) -> dict[str, str]:
    return {"image": base64.b64encode(encode(picture, max_pixels=_PIXELS)).decode("ascii")}
