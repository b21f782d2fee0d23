"""Opening the library and the web providers that the settings allow."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memeagent.settings import Settings
from tooling import embedders
from tooling.library import Library

if TYPE_CHECKING:
    from memeagent.evidence import Ranker
    from tooling.search import Sources
    from tooling.web import Web


def _embedder_options(settings: Settings) -> dict[str, Any]:
    return {
        "jina_key": settings.jina_api_key.get_secret_value() if settings.jina_api_key else None,
        "jina_url": settings.jina_url or embedders.JINA_URL,
        "upload_images": settings.may_upload,
    }


def open_library(settings: Settings, *, create: bool = False) -> Library:
    options = _embedder_options(settings)
    return Library(settings.library_folder, create=create, embedder=settings.embedder, **options)


def embedder_of(settings: Settings) -> embedders.PictureEmbedder:
    name = settings.embedder or embedders.DEFAULT_EMBEDDER
    return embedders.picture_embedder(name, **_embedder_options(settings))


def web_providers(settings: Settings) -> tuple[str, ...]:
    """Those named, or else those with a key."""
    keys = {"tavily": settings.tavily_api_key, "serpapi": settings.serpapi_api_key}
    return () if settings.offline else settings.web or tuple(name for name in keys if keys[name])


def open_web(settings: Settings) -> "Web | None":
    from tooling.web import Web, WebConfig

    config = {
        "providers": web_providers(settings),
        "tavily_key": settings.tavily_api_key,
        "serpapi_key": settings.serpapi_api_key,
        "upload_images": settings.may_upload,
        "cache_dir": settings.home / "web-cache",
        "cache_hours": settings.web_cache_hours,
        **settings.model_dump(
            include={"tavily_url", "serpapi_url", "allow_domains", "block_domains"}
        ),
    }
    return Web(WebConfig.model_validate(config)) if config["providers"] else None


def open_sources(settings: Settings) -> "Sources":
    """A library that was named must exist. The default one is used if it does."""
    from tooling.search import Sources

    web = open_web(settings)
    wanted = settings.library or settings.library_folder.exists()
    return Sources(open_library(settings) if wanted else None, web)


@cache
def ranker_at(folder: Path) -> "Ranker":
    from memeagent.evidence import load_ranker

    return load_ranker(folder)
