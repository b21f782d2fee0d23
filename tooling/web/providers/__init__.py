"""The search services. Each turns a query into raw results, or raises."""

from tooling.web.providers import animetrace, ddgs, serpapi, tavily, tracemoe
from tooling.web.providers.base import Provider

PROVIDERS: tuple[type[Provider], ...] = (
    tavily.Tavily,
    serpapi.SerpApi,
    ddgs.Ddgs,
    animetrace.AnimeTrace,
    tracemoe.TraceMoe,
)
GROUPS = {"anime": (animetrace.AnimeTrace.service, tracemoe.TraceMoe.service)}
"""The names that stand for several providers."""
