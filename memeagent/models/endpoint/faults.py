"""Reading a server's error: what kind it is, and how long to wait."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tracebuilder.runtime.errors import Error
from tracebuilder.runtime.prompts import scrubbed
from tracebuilder.runtime.retries import retry_after

Kind = Literal[
    "busy",
    "billing",
    "key",
    "missing",
    "moderation",
    "context",
    "images",
    "blind",
    "tools",
    "other",
]

_SIGNS: dict[Kind, str] = {
    "billing": r"insufficient_quota|credit_balance|spend_limit_exceeded|billing_not_active",
    "key": r"invalid_api_key|api key not valid|pass a valid api key",
    "moderation": r"data_?inspection_?failed|content_(filter|policy)|moderation|flagged",
    "context": r"maximum (context|model) length|exceed_context_size|context_length_exceeded"
    r"|exceeds the (available context|context window|maximum number of tokens)",
    "images": r"at most \d+ image|too many images|(more than|maximum of) \d+ image",
    "blind": r"not a multimodal|image input is not supported|mmproj|not support (image|vision)"
    r"|image_url is only supported|no endpoints found that support image"
    r"|unknown variant .image_url|missing data required for image|not support multimodal",
    "tools": r"enable-auto-tool-choice|tool-call-parser|--jinja|not support tool"
    r"|no endpoints found that support tool use",
}
_BY_STATUS: dict[int, Kind] = {401: "key", 402: "billing", 403: "key", 404: "missing"}
_CONTEXT_SIZE = re.compile(r"""n_ctx["']?:\s*(\d+)|(?:context|model) length (?:is|of) (\d+)""")
_IMAGE_LIMIT = re.compile(r"(\d+) image", re.I)


@dataclass
class Fault(Error):
    status: int
    """0 when there was no response."""
    message: str
    body: str = ""
    wait: float | None = None
    received: str | None = None
    """What the model had written, if it was at work. Such a request is paid for."""

    @property
    def kind(self) -> Kind:
        for kind, sign in _SIGNS.items():
            if re.search(sign, f"{self.body} {self.message}", re.I):
                return kind
        if self.status in (0, 408, 409, 429) or self.status >= 500:
            return "busy"
        return "context" if self.status == 413 else _BY_STATUS.get(self.status, "other")

    @property
    def context_size(self) -> int | None:
        found = _CONTEXT_SIZE.search(self.body)
        return int(found[1] or found[2]) if found else None

    @property
    def image_limit(self) -> int | None:
        found = _IMAGE_LIMIT.search(self.message)
        return int(found[1]) if found else None


def fault_in(status: int, text: str, headers: Mapping[str, str]) -> Fault:
    """Errors come flat, nested under `error`, inside an array (Gemini), or as a page of HTML."""
    try:
        error: Any = json.loads(text)
    except ValueError:
        error = re.sub(r"<[^>]*>", " ", text[:2000])
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    message = error.get("message") or error.get("detail") if isinstance(error, dict) else None
    if status == 200:  # OpenRouter reports a failure after generation began this way.
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) else 502
    return Fault(
        status, " ".join(scrubbed(str(message or error)).split()), text[:4000], retry_after(headers)
    )
