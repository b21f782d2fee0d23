"""Web search through Tavily."""

import httpx

from tooling.web.fetch import tls_context
from tooling.web.providers.base import Provider, Refused, check_status, listed
from tooling.web.results import Raw


class Tavily(Provider):
    service = "tavily"
    # This makes it need a key. Without one, the client would call the real service anonymously.
    default_url = "https://api.tavily.com"

    async def search(self, query: str, count: int, *, pictures: bool) -> list[Raw]:
        from tavily import AsyncTavilyClient

        allow, block = self.domains.allow, self.domains.block
        hooks = {"response": [self._check]}
        async with httpx.AsyncClient(verify=tls_context(), event_hooks=hooks) as http:
            client = AsyncTavilyClient(self.key, api_base_url=self.url, client=http)
            reply = await client.search(
                query,
                max_results=count,
                # Beyond Tavily's limits, the lists still apply to what comes back.
                include_domains=allow if 0 < len(allow) <= 300 else None,
                exclude_domains=block[:150] or None,
                include_images=pictures,
                include_image_descriptions=pictures,
            )
        if not pictures:
            return [
                Raw(r.get("url"), r.get("title"), r.get("content"))
                for r in listed(reply, "results")
            ]
        images = [{"url": i} if isinstance(i, str) else i for i in reply.get("images") or ()]
        return [
            Raw(None, i.get("title") or i.get("description"), i.get("description"), i.get("url"))
            for i in images
            if isinstance(i, dict)
        ]

    async def _check(self, response: httpx.Response) -> None:
        if response.status_code == 401:
            raise Refused("its key was refused. Check TAVILY_API_KEY")
        if response.status_code in (402, 403, 432, 433):
            raise Refused("the plan is used up or forbids this. Check the Tavily account's credit")
        check_status(response)
