"""The routes that explain."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from memeagent.agent.answers import Explanation, language_name
from memeagent.agent.request import UserRequest
from memeagent.batch.checksums import checksum
from memeagent.datasets.records import LONGEST_CONTEXT
from memeagent.explanation.methods import METHODS, method_named
from memeagent.search import web_providers
from memeagent.serve.config import Config
from memeagent.serve.guard import Guard, read_json, read_upload
from memeagent.serve.messages import Declined, Event, Failed, FollowUp, GuidesInUse, Info, Problem
from memeagent.serve.queue import Order, RequestQueue, Work
from memeagent.serve.site import json_body, new_router, new_site, problems
from memeagent.settings import LONGEST_QUESTION
from tracebuilder.runtime.errors import SetupError

_BYTES = {"schema": {"type": "string", "format": "binary"}}
_UPLOAD = {
    "requestBody": {
        "required": False,
        "description": "The bytes of a JPEG, PNG, WebP, GIF, AVIF, HEIC, BMP or TIFF file.",
        "content": {"application/octet-stream": _BYTES},
    }
}
_UPLOADING = {
    408: "The upload took too long.",
    413: "The upload is too large.",
    415: "A picture was sent as a form or JSON.",
    422: "A parameter is wrong, or the picture cannot be read.",
    503: "The queue is full, or the server is shutting down. See Retry-After.",
}


class Lines(StreamingResponse):
    media_type = "application/x-ndjson"


def _json(message: BaseModel) -> str:
    # Escaped to ASCII, since a model may write half of a surrogate pair, which UTF-8 cannot hold.
    return json.dumps(message.model_dump())


Lang = Annotated[
    str | None, Query(max_length=40, description="The answer's language, such as zh or German.")
]


@asynccontextmanager
async def _started(request: Request, read: Callable[[], Awaitable[Order]]) -> AsyncIterator[Work]:
    queue: RequestQueue = request.app.state.queue
    with queue.admit():
        async with queue.work_on(await read()) as work:
            # Once the body is read, the only message left is that the client has gone.
            left = asyncio.ensure_future(request.receive())
            left.add_done_callback(lambda _: left.cancelled() or work.task.cancel())
            try:
                yield work
            finally:
                left.cancel()


async def _method(
    method: Annotated[str, Query(json_schema_extra={"enum": [*METHODS]})] = "agent",
) -> str:
    try:
        method_named(method)
    except SetupError as error:
        raise Declined(422, "request", str(error)) from None
    return method


MethodName = Annotated[str, Depends(_method)]


async def _work(
    request: Request,
    method: MethodName,
    lang: Lang = None,
    name: Annotated[str, Query(max_length=255, description="Comes back as `image`.")] = "picture",
    context: Annotated[
        str, Query(max_length=LONGEST_CONTEXT, description="The text of the post around the meme.")
    ] = "",
    question: Annotated[
        str, Query(max_length=LONGEST_QUESTION, description="What the reader wants to know.")
    ] = "",
    url: Annotated[
        str, Query(max_length=4000, description="A picture's public address, in place of a body.")
    ] = "",
) -> AsyncIterator[Work]:
    """A dependency, because its end is certain to run however the response ends."""

    async def read() -> Order:
        state, data = request.app.state, await read_upload(request)
        if url:
            data = await state.queue.download(url, state.config.max_upload)
        picture, notice = await state.queue.decode(data)
        asked = UserRequest(context=context, question=question)
        return Order(name, picture, asked, method, lang, notice, checksum(data))

    async with _started(request, read) as work:
        yield work


async def _follow_up(
    request: Request, method: MethodName, lang: Lang = None
) -> AsyncIterator[Work]:
    async def read() -> Order:
        said = await read_json(request, FollowUp)
        picture, notice = await request.app.state.queue.decode(said.picture)
        after = said.after
        if said.context is not None:
            after = after.model_copy(update={"context": said.context.strip()})
        asked = UserRequest(question=said.question, after=after)
        return Order(after.image, picture, asked, method, lang, notice)

    async with _started(request, read) as work:
        yield work


async def _answer(work: Work) -> Response:
    outcome = await work.outcome()
    if isinstance(outcome, Failed):
        raise Declined(outcome.status, outcome.kind, outcome.error)
    return Response(_json(outcome), media_type="application/json")


def _events(work: Work) -> Lines:
    lines = (f"{_json(event)}\n" async for event in work.events())
    return Lines(lines, headers={"X-Accel-Buffering": "no"})


api = new_router()
_WHOLE: dict[str, Any] = {
    "response_model": Explanation,
    "responses": {
        **problems(_UPLOADING),
        502: {"model": Problem, "description": "The model failed."},
    },
}
_STREAMED: dict[str, Any] = {
    "response_class": Lines,
    "status_code": 200,
    "responses": {
        200: {
            "model": Event,
            "description": "One event a line.",
            "content": {Lines.media_type: {"schema": {"type": "object"}}},
        },
        **problems(_UPLOADING),
    },
}


@api.post("/explain", openapi_extra=_UPLOAD, **_WHOLE)
async def explain(work: Annotated[Work, Depends(_work)]) -> Response:
    """Explain one meme. Closing the connection cancels the work."""
    return await _answer(work)


@api.post("/explain/stream", openapi_extra=_UPLOAD, **_STREAMED)
async def explain_stream(work: Annotated[Work, Depends(_work)]) -> Lines:
    """The same, as it happens: `accepted`, `started`, each `step`, and `explanation` or `error`."""
    return _events(work)


@api.post("/follow-up", openapi_extra=json_body(FollowUp), **_WHOLE)
async def follow_up(work: Annotated[Work, Depends(_follow_up)]) -> Response:
    """Ask more about a meme, reusing the evidence that an earlier answer holds."""
    return await _answer(work)


@api.post("/follow-up/stream", openapi_extra=json_body(FollowUp), **_STREAMED)
async def follow_up_stream(work: Annotated[Work, Depends(_follow_up)]) -> Lines:
    """The same, as it happens."""
    return _events(work)


@api.get("/guides")
async def guides(request: Request) -> GuidesInUse:
    """The guides that the agent follows."""
    used = request.app.state.queue.agent.guides
    tools = {name: guide.sections for name, guide in used.tools.items()}
    return GuidesInUse(shared=used.shared.sections, tools=tools)


@api.get("/info")
async def info(request: Request) -> Info:
    """How the server is set up, and how busy it is."""
    queue: RequestQueue = request.app.state.queue
    agent = queue.agent
    return Info(
        version=request.app.version,
        model=agent.model_name,
        methods=tuple(METHODS),
        language=language_name(agent.settings.lang),
        library=agent.sources.library is not None,
        web=web_providers(agent.settings),
        uploads_pictures=agent.settings.may_upload,
        advice=agent.advice,
        max_upload=request.app.state.config.max_upload,
        running=queue.running,
        waiting=queue.waiting,
    )


def create_app(queue: RequestQueue, config: Config) -> Guard:
    return new_site(
        api, "index.html", "Explain memes with a tool-using agent.", config, queue=queue
    )
