"""The routes."""

import asyncio
import json
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from memeagent.explanation.answers import Explanation, language_name
from memeagent.explanation.methods import METHODS, method_named
from memeagent.search import web_providers
from memeagent.serve.config import Config
from memeagent.serve.guard import Guard, read_upload, response_to
from memeagent.serve.messages import Declined, Event, Failed, GuidesInUse, Info, Problem
from memeagent.serve.queue import Order, RequestQueue, Work
from tracebuilder.runtime.errors import SetupError

_PAGE = Path(__file__).with_name("page")
_SHARED = _PAGE.parents[1] / "learning" / "report" / "page"
_FILES = {
    "/": (_PAGE / "index.html", "text/html"),
    "/page/page.css": (_PAGE / "page.css", "text/css"),
    "/page/page.js": (_PAGE / "page.js", "text/javascript"),
    "/page/views.js": (_PAGE / "views.js", "text/javascript"),
    "/page/icon.svg": (_PAGE / "icon.svg", "image/svg+xml"),
    "/page/theme.css": (_SHARED / "theme.css", "text/css"),
    "/page/dom.js": (_SHARED / "dom.js", "text/javascript"),
}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_UPLOAD = {
    "requestBody": {
        "required": True,
        "description": "The bytes of a JPEG, PNG, WebP, GIF, AVIF, HEIC, BMP or TIFF file.",
        "content": {"application/octet-stream": _BYTES},
    }
}
_ANY = {401: "The token is missing or wrong.", 403: "The Host or Origin is not accepted."}
_UPLOADING = {
    408: "The upload took too long.",
    413: "The upload is too large.",
    415: "The body is a form or JSON.",
    422: "A parameter is wrong, or the picture cannot be read.",
    503: "The queue is full, or the server is shutting down. See Retry-After.",
}


def _problems(reasons: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    """Spelled out, because FastAPI would give a `model` the media type of the route's success."""
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": why, "content": content} for status, why in reasons.items()}


class Lines(StreamingResponse):
    media_type = "application/x-ndjson"


def _json(message: BaseModel) -> str:
    # Escaped to ASCII, since a model may write half of a surrogate pair, which UTF-8 cannot hold.
    return json.dumps(message.model_dump())


async def _work(
    request: Request,
    method: Annotated[str, Query(json_schema_extra={"enum": [*METHODS]})] = "agent",
    lang: Annotated[
        str | None, Query(max_length=40, description="The answer's language, such as zh or German.")
    ] = None,
    name: Annotated[str, Query(max_length=255, description="Comes back as `image`.")] = "picture",
) -> AsyncIterator[Work]:
    """A dependency, because its end is certain to run however the response ends."""
    try:
        method_named(method)
    except SetupError as error:
        raise Declined(422, "request", str(error)) from None
    queue: RequestQueue = request.app.state.queue
    with queue.admit():
        picture = await queue.decode(await read_upload(request, request.app.state.config))
        async with queue.work_on(Order(name, picture, method, lang)) as work:
            # Once the body is read, the only message left is that the client has gone.
            left = asyncio.ensure_future(request.receive())
            left.add_done_callback(lambda _: left.cancelled() or work.task.cancel())
            try:
                yield work
            finally:
                left.cancel()


api = APIRouter(
    prefix="/api",
    # This only puts the scheme in the OpenAPI document. `Guard` checks the token.
    dependencies=[Depends(HTTPBearer(auto_error=False, description="If the server has a token."))],
    responses=_problems(_ANY),
    generate_unique_id_function=lambda route: route.name,
)


@api.post(
    "/explain",
    response_model=Explanation,
    responses={
        **_problems(_UPLOADING),
        502: {"model": Problem, "description": "The model failed."},
    },
    openapi_extra=_UPLOAD,
)
async def explain(work: Annotated[Work, Depends(_work)]) -> Response:
    """Explain one meme. Closing the connection cancels the work."""
    outcome = await work.outcome()
    if isinstance(outcome, Failed):
        raise Declined(outcome.status, outcome.kind, outcome.error)
    return Response(_json(outcome), media_type="application/json")


@api.post(
    "/explain/stream",
    response_class=Lines,
    status_code=200,
    responses={
        200: {
            "model": Event,
            "description": "One event a line.",
            "content": {Lines.media_type: {"schema": {"type": "object"}}},
        },
        **_problems(_UPLOADING),
    },
    openapi_extra=_UPLOAD,
)
async def explain_stream(work: Annotated[Work, Depends(_work)]) -> Lines:
    """The same, as it happens: `accepted`, `started`, each `step`, and `explanation` or `error`."""
    lines = (f"{_json(event)}\n" async for event in work.events())
    return Lines(lines, headers={"X-Accel-Buffering": "no"})


@api.get("/guides")
async def guides(request: Request) -> GuidesInUse:
    """The guides that the agent follows."""
    used = request.app.state.queue.explainer.guides
    tools = {name: guide.sections for name, guide in used.tools.items()}
    return GuidesInUse(shared=used.shared.sections, tools=tools)


@api.get("/info")
async def info(request: Request) -> Info:
    """How the server is set up, and how busy it is."""
    queue: RequestQueue = request.app.state.queue
    explainer = queue.explainer
    return Info(
        version=request.app.version,
        model=explainer.choice.name,
        methods=tuple(METHODS),
        language=language_name(explainer.settings.lang),
        library=explainer.sources.library is not None,
        web=web_providers(explainer.settings),
        uploads_pictures=explainer.settings.may_upload,
        advice=explainer.advice,
        max_upload=request.app.state.config.max_upload,
        running=queue.running,
        waiting=queue.waiting,
    )


async def _file(request: Request) -> Response:
    path, media_type = _FILES[request.scope["path"]]
    return Response(path.read_bytes(), media_type=media_type)


async def _as_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        said = f"{error.detail}. The routes are listed in /openapi.json."
        response = response_to(Declined(error.status_code, "request", said))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        error = Declined(422, "request", f"{fault['loc'][-1]}: {fault['msg']}.")
    assert isinstance(error, Declined)
    return response_to(error)


def create_app(queue: RequestQueue, config: Config) -> Guard:
    # The stock documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="memeagent",
        summary="Explain memes with a tool-using agent.",
        version=version("memeagent"),
        docs_url=None,
        redoc_url=None,
    )
    app.state.queue, app.state.config = queue, config
    app.include_router(api)
    for path in _FILES:
        app.add_route(path, _file, include_in_schema=False)
    for kind in (Declined, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _as_problem)
    return Guard(app, config)
