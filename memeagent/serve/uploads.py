"""Reading a request's body within a size and a time."""

import asyncio

from starlette.requests import ClientDisconnect, Request

from memeagent.serve.config import Config
from memeagent.serve.messages import Declined


async def read_upload(request: Request, config: Config) -> bytes:
    """Bytes are counted as they come, because a chunked upload states no length."""
    if (
        request.headers.get("content-type", "")
        .lower()
        .startswith(("multipart/", "application/json"))
    ):
        remedy = "Send the picture's own bytes, as in: curl --data-binary @meme.png"
        raise Declined(415, "request", f"The body cannot be a form or JSON. {remedy}")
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
