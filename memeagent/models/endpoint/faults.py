"""Reading a server's error: what kind it is, and how long to wait.

An error's words count before its HTTP status. Providers report a lack of credit under four
statuses, and some word a rate limit like a billing error.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from memeagent.models.endpoint.overflow import is_overflow
from tracebuilder.runtime.errors import Error
from tracebuilder.runtime.prompts import scrubbed
from tracebuilder.runtime.retries import retry_after

Kind = Literal[
    "busy", "afford", "billing", "key", "missing", "moderation", "context", "images", "blind",
    "tools", "order", "other",
]  # fmt: skip

_SIGNS: dict[Kind, str] = {
    # Before billing, because a limit by the minute is often worded as a quota that has run out.
    "busy": r"#token-limit|\bthrottling\.|please retry in \d|retrydelay",
    "afford": r"can only afford \d",
    "billing": r"insufficient[_ ](quota|balance|credits|funds)|credit[_ ]balance|arrearage"
    r"|spend(ing)?[_ ]limit|billing_(not_active|hard_limit)|account is in good standing"
    r"|used all available credits|credits are depleted|余额不足|欠费",
    "key": r"invalid_api_key|api key not valid|pass a valid api key|incorrect api key",
    "moderation": r"data_?inspection_?failed|content_(filter|policy)|moderation|flagged"
    r"|content exists risk",
    "images": r"at most \d+ image|too many images|(more than|maximum of) \d+ image",
    "blind": r"not a multimodal|image input is not supported|mmproj|not support (image|vision)"
    r"|image_url is only supported|no endpoints found that support image"
    r"|unknown variant .image_url|missing data required for image|not support multimodal",
    "other": r"no endpoints found that support the provided",
    "tools": r"enable-auto-tool-choice|tool-call-parser|--jinja|not support tool"
    r"|no endpoints found that support tool use",
    "order": r"message_order|role .?user.? after role .?tool|roles must alternate",
}
"""For each kind of error, a pattern of its words. The first match counts, whatever the status."""
_BY_STATUS: dict[int, Kind] = {401: "key", 402: "billing", 403: "key", 404: "missing"}
_UNKNOWN_MODEL = re.compile(
    r"(not a valid|invalid|unknown|no such)[ _]model(?![ _](output|response))"
    r"|supported .*model names|model(_|\W+(\S+ )?)(is |was |has been )?"
    r"(not[ _]found|(does )?not[ _]exist|decommissioned|retired)",
    re.I,
)
_UNPARSED_CALL = re.compile(
    r"pars(e|ing) (the )?tool.?call|tool.?call parsing|tool_use_failed|malformed_function_call",
    re.I,
)
_PARSER_ERROR = re.compile(r"invalid character '|unexpected end of JSON input|XML syntax error")
"""The words of Go's parsers, which are all that Ollama says of some calls."""
_IMAGE_LIMIT = re.compile(r"(\d+) image", re.I)


@dataclass
class Fault(Error):
    """A request that failed, with what the server said about it."""

    status: int
    """The HTTP status, or 0 when there was no response."""
    message: str
    body: str = ""
    wait: float | None = None
    received: str | None = None
    """What the model had written, if it was at work. Such a request is paid for."""

    kind: Kind = "busy"
    closed_after_text: bool = False
    """Whether a stream brought text, then an empty chunk, and then closed with no error."""

    @property
    def is_unparsed_call(self) -> bool:
        """Whether the server failed to parse the model's tool call, if tools were offered."""
        is_parsers = self.status >= 500 and _PARSER_ERROR.search(self.message)
        return bool(self.closed_after_text or is_parsers or _UNPARSED_CALL.search(self.body))

    @property
    def affordable(self) -> int:
        """The number of reply tokens that the account can still pay for, or 0 if none is stated."""
        found = re.search(r"can only afford (\d+)", self.body)
        return int(found[1]) if found else 0

    @property
    def image_limit(self) -> int | None:
        found = _IMAGE_LIMIT.search(self.message)
        return int(found[1]) if found else None


def fault_in(
    status: int, text: str, headers: Mapping[str, str], hide: Callable[[str], str] = str
) -> Fault:
    """Return the fault that an error response describes.

    An error may come flat, nested under `error`, inside an array (Gemini), or as a page of HTML.
    `hide` takes the secrets out of a text.
    """
    status, said = _status_and_message(status, hide(text))
    wait = retry_after(headers)
    if wait is None and (asked := re.search(r"(?i)(?:retry|try again) in (\d+(?:\.\d+)?)s", said)):
        wait = float(asked[1])
    # A secret may be an ordinary word, so the kind is told from the text as it came.
    kind = _kind(*_status_and_message(status, text), text[:4000])
    return Fault(status, said, hide(text)[:4000], wait, kind=kind)


def _kind(status: int, message: str, body: str) -> Kind:
    for kind, sign in _SIGNS.items():
        if re.search(sign, f"{body} {message}", re.I):
            return kind
    labels = re.findall(r'"(?:code|type)":\s*"(\w+)"', body)
    if status == 413 or any(is_overflow(status, text) for text in (message, *labels)):
        return "context"
    if status in (0, 408, 409, 429) or status >= 500:
        return "busy"
    if status not in _BY_STATUS and _UNKNOWN_MODEL.search(f"{body} {message}"):
        return "missing"
    return _BY_STATUS.get(status, "other")


def _status_and_message(status: int, text: str) -> tuple[int, str]:
    try:
        error: Any = json.loads(text)
    except (ValueError, RecursionError):
        error = re.sub(r"<[^>]*>", " ", text[:2000])
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    message = error.get("message") or error.get("detail") if isinstance(error, dict) else None
    if status == 200:  # OpenRouter reports a failure after generation began this way.
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) else 502
    # OpenRouter's own message is only "Provider returned error".
    about = error.get("metadata") if isinstance(error, dict) else None
    raw = about.get("raw", "") if isinstance(about, dict) else ""
    return status, " ".join(scrubbed(f"{message or error} {raw}").split())
