"""What every request passes first: its host, its token and the limits on its body."""

import asyncio
import hmac
import json
from urllib.parse import urlsplit

from pydantic import ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memeagent.serve.config import TOKEN_VARIABLE, Config, address_of, is_loopback
from memeagent.serve.messages import Declined
from tracebuilder.runtime.prompts import scrubbed
from tracebuilder.runtime.records import Kind, faults_in

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}


def response_to(declined: Declined) -> JSONResponse:
    headers = _BY_STATUS.get(declined.status)
    return JSONResponse(declined.problem.model_dump(), declined.status, headers)


class Guard:
    """Middleware that checks each request's host, origin and token, and adds security headers.

    Listening on loopback is not enough, since any site that the user has open can send requests
    there.
    """

    def __init__(self, app: ASGIApp, config: Config) -> None:
        self._app, self._config = app, config
        self._allowed = {name.lower() for name in config.allow_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        declined = self._objection(scope["path"], Headers(scope=scope))
        await (response_to(declined) if declined else self._app)(scope, receive, send_with_headers)

    def _objection(self, path: str, headers: Headers) -> Declined | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_ours(_name_in(f"//{host}")):
            remedy = "If it is a name of this server, start the server with --allow-host NAME."
            return Declined(403, "forbidden", f"The Host header is not accepted. {remedy}")
        same_origin = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
        # A proxy may rewrite Host, and then only Origin has the name that the browser used.
        if not same_origin and _name_in(origin or "") not in self._allowed:
            return Declined(403, "forbidden", "Pages of other origins may not use this server.")
        if self._config.token and path.startswith("/api/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.strip().encode(), self._config.token.encode())
            if not right or scheme.lower() != "bearer":
                remedy = f"Send the server's {TOKEN_VARIABLE} as: Authorization: Bearer TOKEN"
                return Declined(401, "token", f"The token is missing or wrong. {remedy}")
        return None

    def _is_ours(self, name: str) -> bool:
        """Whether a request's host name is one of this server's.

        Unknown names are refused, because another site can point its own name at this machine. It
        cannot do that with an IP address, so a server that is not on loopback accepts any address.
        """
        if is_loopback(name) or name in self._allowed or name == self._config.host.lower():
            return True
        return address_of(name) is not None and not is_loopback(self._config.host)


def _name_in(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else parts.hostname or ""


async def read_upload(request: Request) -> bytes:
    if (
        request.headers.get("content-type", "")
        .lower()
        .startswith(("multipart/", "application/json"))
    ):
        remedy = "Send the picture's own bytes, as in: curl --data-binary @meme.png"
        raise Declined(415, "request", f"The body cannot be a form or JSON. {remedy}")
    return await _read_body(request)


async def read_json(request: Request, form: type[Kind]) -> Kind:
    try:
        return form.model_validate(scrubbed(json.loads(await _read_body(request))))
    except ValidationError as error:
        raise Declined(422, "request", f"{faults_in(error)}.") from None
    except (ValueError, RecursionError):
        raise Declined(422, "request", "The body is not JSON. See /openapi.json.") from None


async def _read_body(request: Request) -> bytes:
    """Return the request's body, or raise `Declined` if it is too large or too slow.

    Bytes are counted as they come, because a chunked upload states no length.
    """
    config: Config = request.app.state.config
    if int(request.headers.get("content-length", 0)) > config.max_upload:
        raise _too_large(config)
    body = bytearray()
    try:
        async with asyncio.timeout(config.upload_seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > config.max_upload:
                    raise _too_large(config)
    except (TimeoutError, ClientDisconnect):
        said = f"The upload did not finish within {config.upload_seconds:g} seconds."
        raise Declined(408, "request", f"{said} Try again, or send a smaller copy.") from None
    return bytes(body)


def _too_large(config: Config) -> Declined:
    said = f"The picture is over this server's limit of {config.max_upload / 1e6:g} MB."
    return Declined(413, "input", f"{said} Send a smaller copy.")
