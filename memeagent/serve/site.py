"""The parts that the explain and review servers share: page files, the guard and errors."""

from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from memeagent.serve.config import Config
from memeagent.serve.guard import Guard, response_to
from memeagent.serve.messages import Declined

_PAGE = Path(__file__).with_name("page")
_SHARED = _PAGE.parents[1] / "report" / "page"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def problems(reasons: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI description of error responses, given the reason for each status.

    It is spelled out because FastAPI would give a `model` the media type of the route's success.
    """
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": why, "content": content} for status, why in reasons.items()}


def json_body(form: type[BaseModel]) -> dict[str, Any]:
    """Return the OpenAPI description of a JSON body, for a route that reads its body itself."""
    schema = form.model_json_schema(ref_template="#/components/schemas/{model}")
    schema.pop("$defs", None)
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def new_router() -> APIRouter:
    scheme = HTTPBearer(auto_error=False, description="If the server has a token.")
    reasons = {401: "The token is missing or wrong.", 403: "The Host or Origin is not accepted."}
    return APIRouter(
        prefix="/api",
        # This only puts the scheme in the OpenAPI document. `Guard` checks the token.
        dependencies=[Depends(scheme)],
        responses=problems(reasons),
        generate_unique_id_function=lambda route: route.name,
    )


async def _file(path: Path, request: Request) -> Response:
    return Response(path.read_bytes(), media_type=_TYPES[path.suffix])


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


def new_site(api: APIRouter, page: str, summary: str, config: Config, **state: Any) -> Guard:
    # The stock documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="memeagent",
        summary=summary,
        version=version("memeagent"),
        docs_url=None,
        redoc_url=None,
    )
    for name, value in {"config": config, **state}.items():
        setattr(app.state, name, value)
    app.include_router(api)
    app.add_route("/", partial(_file, _PAGE / page), include_in_schema=False)
    for path in (*_PAGE.glob("*.[cjs]*"), _SHARED / "theme.css", _SHARED / "dom.js"):
        app.add_route(f"/page/{path.name}", partial(_file, path), include_in_schema=False)
    for kind in (Declined, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _as_problem)
    return Guard(app, config)
