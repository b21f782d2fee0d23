"""Finding out what each served model can do before a run starts, with one small request."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from PIL import Image

from memeagent.models.endpoint.chat import EndpointModel
from memeagent.models.roles import Roles
from memeagent.settings import Role
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.chat import picture_block, user_message
from tracebuilder.runtime.errors import BudgetReached, CallFailed
from tracebuilder.runtime.meter import Meter

_TOOL = {
    "type": "function",
    "function": {
        "name": "wait",
        "description": "Do nothing.",
        "parameters": {"type": "object", "properties": {"reason": {"type": "string"}}},
    },
}


async def probe(roles: Roles, meter: Meter, temperatures: Mapping[Role, float]) -> None:
    """Send each of these roles' served models two pictures and a tool, until it accepts.

    A refusal lowers the model's profile. Any other trouble is left for the run to meet.
    """
    probed: set[str] = set()

    async def request(role: Role) -> None:
        client = await roles.model(role, temperatures[role])
        if client.id in probed or not isinstance(client, EndpointModel):
            return
        pictures = [picture_block(data_uri(Image.new("RGB", (64, 64), c))) for c in ("red", "blue")]
        has_tools = role in ("agent", "builder") and client.profile.tool_calls == "native"
        options: dict[str, Any] = {"tools": [_TOOL]} if has_tools else {}
        message = user_message("This is a test. Reply with the word OK.", pictures)
        with suppress(CallFailed, BudgetReached):
            await meter.model(role, client).reply([message], **options)
        probed.add(client.id)

    for role in temperatures:
        await roles.repeating_refused(partial(request, role))
