"""Web search through Tavily, SerpAPI and ddgs, and fetching what it finds."""

from tooling.web.config import WebConfig
from tooling.web.search import Found, Web

__all__ = ["Found", "Web", "WebConfig"]
