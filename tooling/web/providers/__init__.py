"""The search services. Each turns a query into raw results, or raises."""

from tooling.web.providers import ddgs, serpapi, tavily
from tooling.web.providers.base import Provider

PROVIDERS: tuple[type[Provider], ...] = (
    tavily.Tavily,
    serpapi.SerpApi,
    ddgs.Ddgs,
)
