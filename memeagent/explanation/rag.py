"""Retrieval-augmented explanation: the nearest text snippets, then one answer."""

import asyncio
import io
import math
import threading
from functools import lru_cache
from pathlib import Path

import numpy as np
from langchain_core.tools import StructuredTool
from PIL import Image

from guides.run.folder import digest
from memeagent.agent.answers import Citation, heading, hits_of, strongest
from memeagent.agent.job import Job
from tooling.embedders.base import Vectors, WordEmbedder
from tooling.hits import Found, Hit
from tooling.library import Library
from tooling.tools.context import Result
from tooling.tools.image_search import MEME
from tooling.tools.results import report
from tracebuilder.runtime.files import write_atomically
from tracebuilder.runtime.prompts import clip
from tracebuilder.toolbox import Toolbox
from tracebuilder.traces import Trace

_SNIPPET_CHARACTERS = 400
_embedding = threading.Lock()


async def explain(job: Job) -> Trace:
    library = job.agent.sources.library
    if library and isinstance(library.picture_model(), WordEmbedder):
        await job.search(("snippet_search", {}), toolbox=_snippet_tool(job, library))
    else:
        query = clip(" ".join(job.words.split()), 400)
        await job.search(("image_search", {"image": MEME}), ("text_search", {"query": query}))
    # A weak lead is left out, unless the words found it too.
    found = [hit for step in job.steps for hit in hits_of([step]) if not hit.is_weak_lead]
    hits = strongest(found)[: job.agent.settings.top_k]
    facts = [f"[{hit.id}] {heading(hit)}: {clip(hit.text, _SNIPPET_CHARACTERS)}" for hit in hits]
    answer = await job.explain_from(facts)
    if answer.sources is None:
        answer = answer.model_copy(update={"sources": [Citation(id=hit.id) for hit in hits]})
    return job.trace(answer)


def _snippet_tool(job: Job, library: Library) -> Toolbox:
    context, settings = job.context, job.agent.settings

    async def snippet_search() -> Result:
        """Find the library's texts that lie nearest to the meme."""
        hits = await asyncio.to_thread(lambda: _nearest(library, context.load(), settings.home))
        return await report(context, Found(hits, []), "No snippet is close.", limit=settings.top_k)

    tool = StructuredTool.from_function(
        coroutine=snippet_search, response_format="content_and_artifact"
    )
    return Toolbox([tool], job.meter)


def standing_out(cosines: Vectors) -> list[int]:
    """The places, best first, of the cosines that are higher than chance would make any.

    A weak match turns right answers wrong, and CLIP models share no scale to cut on. But nearly
    all snippets are unrelated to a given meme, so their own spread tells what chance is.
    """
    middle = float(np.median(cosines))
    spread = 1.4826 * float(np.median(np.abs(cosines - middle)))
    bar = middle + spread * math.sqrt(2 * math.log(len(cosines)))
    return [int(place) for place in np.argsort(-cosines, kind="stable") if cosines[place] > bar]


def _nearest(library: Library, picture: Image.Image, home: Path) -> list[Hit]:
    with _embedding:
        snippets, vectors = _snippets(library, library.revision, home)
    model = library.picture_model()
    assert model is not None
    cosines = vectors @ model.embed_pictures([picture])[0]
    return [
        snippets[place].model_copy(update={"score": float(cosines[place])})
        for place in standing_out(cosines)[:50]
    ]


@lru_cache(maxsize=1)
def _snippets(library: Library, revision: str, home: Path) -> tuple[list[Hit], Vectors]:
    """The start of each entry, with its vector in the pictures' space, which is cached on disk."""
    model = library.picture_model()
    assert isinstance(model, WordEmbedder)
    snippets = [
        Hit(id=e.id, title=e.title, text=clip(e.text, _SNIPPET_CHARACTERS), url=e.url)
        for e in library.entries()
    ]
    texts = [f"{snippet.title}: {snippet.text}" for snippet in snippets]
    cached = home / "snippet-cache" / f"{digest([library.embedder, texts])}.npy"
    if not cached.exists():
        buffer = io.BytesIO()
        np.save(buffer, model.embed_words(texts), allow_pickle=False)
        write_atomically(cached, buffer.getvalue())
    return snippets, np.load(cached, allow_pickle=False)
