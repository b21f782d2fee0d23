"""AnimeTrace, which names the anime and game characters in a picture."""

from typing import Any

import httpx

from tooling.vision.boxes import Box
from tooling.web.fetch import tls_context
from tooling.web.providers.base import Provider, QuotaSpent, Unsuitable, check_status, listed
from tooling.web.results import Raw
from tracebuilder.runtime.errors import SearchError

_CANDIDATES = 3
"""How many of the names for one figure are kept."""
_SUCCESS = (0, 200, 17720)
_BAD_PARAMETERS, _TOO_MANY_FIGURES, _USAGE_LIMIT = 17703, 17708, 17728
_FAULTS = {
    17701: ("the picture is too large for it", 0),
    17702: ("it is busy", 1),
    17731: ("it is busy", 1),
    _BAD_PARAMETERS: ("it refused the request's parameters", 1),
    17704: ("it is closed for maintenance", 0),
    17705: ("it refused the picture's format", 0),
    17706: ("it had an internal error", 1),
    17707: ("it had an internal error", 1),
}
"""For each code, its meaning and how often the request is worth repeating."""


class AnimeTrace(Provider):
    service = "animetrace"
    default_url = "https://api.animetrace.com"
    key_use = "none"
    searches_words = False
    searches_pictures = True
    names_fiction_only = True
    one_at_a_time = True  # It is free, and publishes no limit.

    _model = ""

    async def search_picture(self, jpeg: bytes, *, similar: bool) -> list[Raw]:
        """Return the first name for each figure, and then the runners-up."""
        self._model = self._model or await self._default_model()
        reply = await self._call(
            "POST",
            "/search",
            data={"model": self._model, "is_multi": "1", "ai_detect": "0"},
            files={"file": ("picture.jpg", jpeg, "image/jpeg")},
        )
        ranked = [
            (rank, _character(figure, candidate, rank))
            for figure in listed(reply, "data")
            for rank, candidate in enumerate(listed(figure, "character")[:_CANDIDATES])
            if candidate.get("character")
        ]
        return [character for _, character in sorted(ranked, key=lambda pair: pair[0])]

    async def _default_model(self) -> str:
        models = listed(await self._call("GET", "/model/list"), "data")
        if not (enabled := [model for model in models if model.get("enabled")]):
            raise SearchError("none of its models is enabled")
        return str(max(enabled, key=lambda model: bool(model.get("default")))["id"])

    async def _call(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        address = f"{self.url.removesuffix('/v1')}/v1{path}"
        async with httpx.AsyncClient(verify=tls_context(), timeout=None) as http:
            response = await http.request(method, address, **request)
        try:
            reply: dict[str, Any] = response.json()
        except ValueError:
            check_status(response)
            raise
        # A failure's code says more than its status, which may well be 200.
        code = reply.get("code", 0)
        if code == _USAGE_LIMIT:
            raise QuotaSpent("its usage limit is reached. Try again later")
        if code == _TOO_MANY_FIGURES:
            raise Unsuitable("it has too many figures. Search a part of it")
        if code == _BAD_PARAMETERS:  # Its models come and go, so the list is read again.
            self._model = ""
        if code in _FAULTS:
            cause, retries = _FAULTS[code]
            raise SearchError(cause, retries=retries)
        check_status(response)
        if code not in _SUCCESS or "data" not in reply:
            raise SearchError("it reported an error")
        return reply


def _character(figure: dict[str, Any], candidate: dict[str, Any], rank: int) -> Raw:
    name, work = candidate["character"], candidate.get("work")
    return Raw(
        None,
        name,
        f"{name} is a character in {work}." if work else None,
        match="similar",
        subject=f"character {name} of {work}",
        box=_thousandths(figure.get("box")),
        confident=rank == 0 and figure.get("not_confident") is False,
    )


def _thousandths(shares: Any) -> Box | None:
    """Return the box whose edges are these shares of the picture, if they are four numbers."""
    try:
        return Box(*(round(1000 * float(share)) for share in shares))
    except (TypeError, ValueError):
        return None
