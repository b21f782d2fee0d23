"""Opening the library, the web providers and the ranker that the settings allow."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from memeagent.settings import Settings
from tooling import embedders
from tooling.embedders.base import PictureEmbedder
from tooling.library.library import Library
from tooling.search import Sources
from tooling.web.cache import Cache
from tooling.web.providers import GROUPS, PROVIDERS
from tooling.web.search import Web
from tooling.web.urls import Domains

if TYPE_CHECKING:
    from memeagent.evidence.rankers import Ranker

log = logging.getLogger(__name__)


def open_library(settings: Settings, *, create: bool = False) -> Library:
    return Library(
        settings.library_folder,
        create=create,
        embedder=settings.embedder,
        accounts=settings.accounts,
        upload_images=settings.may_upload,
    )


def embedder_of(settings: Settings) -> PictureEmbedder:
    name = settings.embedder or embedders.DEFAULT_EMBEDDER
    return embedders.picture_embedder(
        name, accounts=settings.accounts, upload_images=settings.may_upload
    )


def web_providers(settings: Settings) -> tuple[str, ...]:
    """Return the web providers that the settings name, or else those with a key. Offline, none."""
    if settings.offline:
        return ()
    named = [member for name in settings.web for member in GROUPS.get(name, (name,))]
    paid = [p.service for p in PROVIDERS if p.default_url and p.key_use == "required"]
    return tuple(named or (name for name in paid if settings.accounts[name].key))


def open_web(settings: Settings, providers: Sequence[str]) -> Web:
    domains = Domains(settings.allow_domains, settings.block_domains)
    hours = settings.web_cache_hours
    kept = Cache(settings.home / "web-cache", hours) if hours else None
    return Web(
        providers,
        settings.accounts,
        domains,
        cache=kept,
        upload_images=settings.may_upload,
        contact=settings.wiki_contact,
        wikipedia=settings.wikipedia_url,
    )


def open_sources(settings: Settings, *, web: bool = True) -> Sources:
    """Open the library and the web providers that the agent may search.

    A library that the settings name must exist. The default library is used only if it exists.
    """
    online = (
        open_web(settings, providers) if web and (providers := web_providers(settings)) else None
    )
    if online and settings.may_upload and not online.can_search_pictures:
        for name in (p.service for p in PROVIDERS if p.searches_pictures):
            if settings.accounts[name].key:
                log.warning("Reverse image search is off. To use it, add --web %s.", name)
    wanted = settings.library or settings.library_folder.exists()
    return Sources(open_library(settings) if wanted else None, online)


@cache
def ranker_at(folder: Path) -> "Ranker":
    from memeagent.evidence.storage import load_ranker

    return load_ranker(folder)
