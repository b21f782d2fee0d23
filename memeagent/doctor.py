"""`doctor`: a few small real calls to everything that is configured."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, Literal, NamedTuple

from PIL import Image, ImageDraw
from pydantic import BaseModel

from memeagent.agent.policies import with_tool_calls
from memeagent.models.client import Client
from memeagent.models.defaults import KEYS, code_for, roles_in_use
from memeagent.models.endpoint.chat import EndpointModel
from memeagent.models.roles import Choice, Roles
from memeagent.models.wire import TOOL_FLAGS
from memeagent.search import open_sources, open_web, web_providers
from memeagent.settings import Role, Settings
from memeagent.starting_guides import load_guides
from tooling.embedders import sentence_encoder
from tooling.vision.pictures import data_uri
from tracebuilder.runtime.chat import ask, picture_block, user_message
from tracebuilder.runtime.errors import CallFailed, Error, Outage, ReplyError, Stop
from tracebuilder.runtime.tracing import tracing

_SMALL_CONTEXT = 8192
_LOOK_UP = {
    "name": "look_up",
    "description": "Look a word up in the dictionary.",
    "parameters": {
        "type": "object",
        "properties": {"word": {"type": "string"}},
        "required": ["word"],
    },
}


class CheckResult(NamedTuple):
    """The outcome of one check, which is one line of `doctor`'s output."""

    status: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


Tell = Callable[[CheckResult], None]


class Sum(BaseModel):
    total: int


def _test_card() -> Image.Image:
    card = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(card).ellipse((28, 28, 228, 228), fill="green")
    return card


async def _check_pictures(model: Client) -> CheckResult:
    if not model.profile.max_pictures:
        return CheckResult("note", "", "takes no pictures, and works from text.")
    picture = picture_block(data_uri(_test_card()))
    reply = await model.reply([user_message("What colour is the circle? One word.", [picture])])
    if "green" not in reply.text.casefold():
        raise ReplyError(
            f"it called a green circle {reply.text[:40]!r}. Use a vision model, and for "
            "llama-server give its --mmproj file. An agent without vision needs --text-only."
        )
    return CheckResult("ok", "", "sees pictures")


async def _check_tools(model: Client) -> CheckResult:
    # The call is forced only for a model without tool calls, as it is in a rollout.
    options: dict[str, Any] = {"tools": [{"type": "function", "function": _LOOK_UP}]}
    if model.profile.tool_calls == "none":
        options["tool_choice"] = "required"
    request = user_message("Use the look_up tool to look up the word 'meme'.")
    if not (await with_tool_calls(model, model.profile).reply([request], **options)).tool_calls:
        raise ReplyError(
            "it called no tool when asked, so it would never search. "
            f"{TOOL_FLAGS}, and use a model that can call tools."
        )
    if model.profile.tool_calls == "prompted":
        return CheckResult("ok", "", "calls tools that are listed in its prompt")
    return CheckResult("ok", "", "calls tools")


async def _check_schema(model: Client) -> CheckResult:
    try:
        await ask(model, Sum, 'What is 2 + 3? Reply with JSON only: {"total": ...}')
    except ReplyError as error:
        raise ReplyError(
            f"{error} adapt needs JSON from this role: use a stronger model."
        ) from None
    return CheckResult("ok", "", "keeps to a schema")


_CHECKS: dict[Role, tuple[Callable[[Client], Awaitable[CheckResult]], ...]] = {
    "agent": (_check_pictures, _check_tools, _check_schema),
    "judge": (_check_schema,),
    "verifier": (_check_pictures, _check_schema),
    "curator": (_check_schema,),
    "builder": (_check_pictures, _check_tools, _check_schema),
}


async def examine(settings: Settings, show: Tell) -> list[CheckResult]:
    findings: list[CheckResult] = []

    def tell(finding: CheckResult) -> None:
        findings.append(finding)
        show(finding)

    # A cached result would say nothing about the provider, and retries only delay the bad news.
    settings = settings.model_copy(update={"web_cache_hours": 0, "retries": 0})
    async with Roles(settings) as roles:
        seen: dict[tuple[Choice, object], CheckResult] = {}
        for role in roles_in_use(settings):
            with tracing(offline=settings.offline):
                await _guarded(role, tell, _role(roles, role, seen, tell))
    await _guarded("guides", tell, _guides(settings, tell))
    await _guarded("library", tell, _library(settings, tell))
    for provider in web_providers(settings):
        await _guarded(provider, tell, _provider(settings, provider, tell))
    if not web_providers(settings):
        tell(CheckResult("note", "web", "off. Give --web wikipedia, or set TAVILY_API_KEY."))
    return findings


async def _guarded(subject: str, tell: Tell, check: Awaitable[None]) -> None:
    try:
        await check
    except Error as error:
        tell(CheckResult("FAIL", subject, str(error)))


async def _role(
    roles: Roles, role: Role, seen: dict[tuple[Choice, object], CheckResult], tell: Tell
) -> None:
    if code := code_for(roles.settings, role):
        subject = f"{role} ({code})"
        if code == KEYS:
            return tell(
                CheckResult("ok", subject, "calls no model. The data needs name and fact keys.")
            )
        await asyncio.to_thread(sentence_encoder().embed, ["test"])
        return tell(
            CheckResult("note", subject, f"a proxy. For real verdicts, give --{role}-model.")
        )
    choice = await roles.choice(role)
    subject, model = f"{role} ({choice.name})", await roles.model(role, temperature=0)

    async def run(check: Callable[[Client], Awaitable[CheckResult]]) -> CheckResult:
        return await check(await roles.model(role, temperature=0))

    for check in _CHECKS[role]:
        if (choice, check) not in seen:
            try:
                seen[choice, check] = await roles.repeating_refused(partial(run, check))
            except Outage:
                raise
            except (CallFailed, Stop) as error:
                seen[choice, check] = CheckResult("FAIL", "", str(error))
        tell(seen[choice, check]._replace(subject=subject))
    if isinstance(model, EndpointModel) and 0 < (model.context_tokens or 0) < _SMALL_CONTEXT:
        text = (
            f"a context of {model.context_tokens} tokens, so search results get shortened. "
            "Raise it (OLLAMA_CONTEXT_LENGTH, llama-server -c, or vLLM --max-model-len)."
        )
        tell(CheckResult("note", subject, text))
    return None


async def _guides(settings: Settings, tell: Tell) -> None:
    guides = load_guides(settings.guides)
    name = settings.guides or "the starting guides"
    tell(CheckResult("ok", "guides", f"{name}, with {len(guides.tools)} tool guides"))


async def _library(settings: Settings, tell: Tell) -> None:
    async with aclosing(open_sources(settings, web=False)) as sources:
        if not (library := sources.library):
            return tell(CheckResult("note", "library", "none. Try: memeagent library add memegen"))
        await asyncio.to_thread(library.search_text, "meme")
        tell(CheckResult("ok", "library", f"{len(library)} entries in {library.folder}"))
        await asyncio.to_thread(library.search_picture, _test_card())
        if library.has_pictures:
            return tell(CheckResult("ok", "library", f"searches pictures with {library.embedder}"))
        return tell(
            CheckResult("note", "library", "no pictures. Add some to turn on image_search.")
        )


async def _provider(settings: Settings, name: str, tell: Tell) -> None:
    async with aclosing(open_web(settings, [name])) as web:
        found = {}
        if web.can_search_words:
            found["words"] = await web.search_words("trolley problem meme")
        if web.can_search_pictures:
            found["pictures"] = await web.search_picture(
                _test_card(), similar=not web.can_name_people
            )
    check = "its key and the connection" if web.can_search_words else "the connection"
    for kind, (hits, notes) in found.items():
        if notes:
            tell(CheckResult("FAIL", name, f"{' '.join(notes)} Check {check}."))
        elif hits or kind == "pictures":
            tell(CheckResult("ok", name, f"searches {kind}"))
        else:
            tell(
                CheckResult(
                    "note", name, "no results. It may be throttled, or domains are too narrow."
                )
            )
