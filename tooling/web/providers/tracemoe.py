"""trace.moe, which names the anime, the episode and the moment that a frame comes from."""

from typing import Any

import httpx

from tooling.web.fetch import tls_context
from tooling.web.providers.base import (
    Provider,
    QuotaSpent,
    Refused,
    Unsuitable,
    check_status,
    listed,
)
from tooling.web.results import Raw
from tracebuilder.runtime.errors import SearchError

_LEAST_SIMILARITY = 0.9
"""trace.moe says that a match under this is most likely wrong."""


class TraceMoe(Provider):
    service = "tracemoe"
    default_url = "https://api.trace.moe"
    key_use = "optional"
    searches_words = False
    searches_pictures = True
    names_fiction_only = True
    upload_pixels = 640 * 360
    one_at_a_time = True
    terms = (
        "trace.moe forbids crawling, and commercial use without its approval (trace.moe/terms). "
        "It allows 100 searches a day without a key. To do without it, use --web animetrace."
    )

    async def search_picture(self, jpeg: bytes, *, similar: bool) -> list[Raw]:
        """Return the closest scene of each anime that matches and is not for adults."""
        scenes = listed(await self._search(jpeg), "result")
        close = [scene for scene in scenes if scene["similarity"] >= _LEAST_SIMILARITY]
        best: dict[int, dict[str, Any]] = {}
        for scene in sorted(close, key=lambda scene: -scene["similarity"]):
            if isinstance(anime := scene["anilist"], dict) and "isAdult" in anime:
                best.setdefault(anime["id"], scene)
        if close and not best:
            raise SearchError("it could not get the titles from AniList")
        # A plain frame matches many anime, so a match is confident only if it has no rival.
        return [
            self._result(scene, confident=len(best) == 1)
            for scene in best.values()
            if scene["anilist"]["isAdult"] is False
        ]

    async def _search(self, jpeg: bytes) -> dict[str, Any]:
        headers = {"Content-Type": "image/jpeg"} | ({"x-trace-key": self.key} if self.key else {})
        async with httpx.AsyncClient(verify=tls_context(), timeout=None, headers=headers) as http:
            response = await http.post(f"{self.url}/search?anilistInfo&cutBorders", content=jpeg)
        status, said = response.status_code, response.text.casefold()
        if status == 402 and "concurrency" in said:
            raise SearchError("another search from this address is running", retries=3)
        if status == 402:
            more = "" if self.key else ", or set TRACEMOE_API_KEY"
            raise QuotaSpent(f"its quota is spent. Try again tomorrow{more}")
        if status == 403 and self.key:
            raise Refused("its key was refused. Check TRACEMOE_API_KEY")
        if status == 400 and ("process image" in said or "cut borders" in said):
            raise Unsuitable("it found no frame in it. Search one panel")
        check_status(response)
        reply: dict[str, Any] = response.json()
        if reply.get("error") or "result" not in reply:
            raise SearchError("it reported an error")
        return reply

    def _result(self, scene: dict[str, Any], *, confident: bool) -> Raw:
        anime = scene["anilist"]
        written = (anime["title"].get(name) for name in ("english", "romaji", "native"))
        title, *others = [*dict.fromkeys(filter(None, written))] or [f"Anime {anime['id']}"]
        minutes, seconds = divmod(int(scene["from"]), 60)
        moment = f"at {minutes}:{seconds:02}"
        if episode := scene.get("episode"):
            numbers = episode if isinstance(episode, list) else [episode]
            moment = f"in episode {' or '.join(map(str, numbers))} {moment}"
        text = f"{scene['similarity']:.0%} like a scene of the anime {title}, {moment}."
        page = f"https://anilist.co/anime/{int(anime['id'])}"
        return Raw(
            page if self.domains.admits(httpx.URL(page)) else None,
            title,
            f"{text} It is also called {' and '.join(others)}." if others else text,
            scene.get("image"),
            match="similar",
            subject=f"anime {anime['id']}",
            confident=confident,
        )
