"""Which model plays each role, and making it."""

import asyncio
import copy
import logging
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from memeagent.models.callers import CallersModel
from memeagent.models.client import Client
from memeagent.models.defaults import KEYS, SIMILARITY, parent_of, stand_in_for
from memeagent.models.endpoint.chat import EndpointModel
from memeagent.models.endpoint.connection import Connection, deployment_in
from memeagent.models.endpoint.dialect import THINKING_TOKENS, thinks
from memeagent.models.endpoint.faults import Fault
from memeagent.models.local import embedded
from memeagent.models.profile import Profile, Unsupported
from memeagent.models.wire import Json
from memeagent.settings import Role, RoleSettings, Settings, flag_of, prefix_of
from tooling.hub import fetch_model
from tooling.vision.boxes import Scale
from tracebuilder.runtime.errors import RoleFailed, SetupError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

SAMPLING_TEMPERATURE = 0.7
"""The temperature of the paper, which Qwen recommends too."""
_OPENAI = "https://api.openai.com/v1"
_TOLD_IN_WORDS = (
    "So it is told each meme's words and panels, as with --text-only. A model that sees pictures "
    "does better (llama-server needs its --mmproj file)."
)
_WORKS_FROM_TEXT = "So it works from text, and cannot compare look-alikes."
_TOOLS_IN_PROMPT = "So the tools are listed in its prompt. Native calls would work better."
_OPENAI_NAME = re.compile(r"gpt-(?!oss)|o\d")


@dataclass(frozen=True)
class Choice:
    """A model's name, with the address and the key of the server that has it."""

    name: str
    url: str | None = None
    key: SecretStr | None = None
    key_variable: str = "MEMEAGENT_API_KEY"
    headers: Mapping[str, SecretStr] | None = field(default=None, compare=False)
    body: Json | None = field(default=None, compare=False)
    given: BaseChatModel | None = field(default=None, compare=False, repr=False)
    """The caller's own model, which needs no address."""

    @property
    def embedded(self) -> bool:
        return self.name.startswith(embedded.PREFIX)


class Roles:
    """The models of a command, and their profiles. Each is opened when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._choices: dict[Role, Choice] = {}
        self._connections: list[Connection] = []
        self._clients: dict[tuple[Role, Choice, float], Client] = {}
        self._limits: dict[str, Profile] = {}
        self._agent_id = ""
        self._queues: dict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._connections:
            await connection.aclose()

    async def choice(self, role: Role) -> Choice:
        if role not in self._choices:
            self._choices[role] = await self.choose(role, self.settings.of(role).model)
        return self._choices[role]

    async def choose(self, role: Role, name: str | None) -> Choice:
        """Return the model of this name at the role's endpoint, or else the role's default."""
        if name and role in self.settings.chat_models and name == self.settings.of(role).model:
            return Choice(name, given=self.settings.chat_models[role])
        if not name and not self.settings.of(role).base_url:
            return await self._default(role)
        if name in (SIMILARITY, KEYS):
            work = "judges and verifies" if name == SIMILARITY else "judges"
            raise SetupError(f"{name} only {work}. Name a model as the {role}.")
        if name and name.startswith(embedded.PREFIX):
            return Choice(name)
        choice = self._endpoint(role)
        url, key = choice.url, choice.key
        openai_key = SecretStr(os.environ.get("OPENAI_API_KEY", "").strip()) or None
        openai_url = (os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        if not url and name and _OPENAI_NAME.match(name) and (key or openai_key):
            url = openai_url
        if not url:
            raise SetupError(
                f"The {role} {name} has no server. Give {flag_of(role, 'base_url')}, "
                f"or write local:{name} to run it here."
            )
        key = key or (openai_key if url == openai_url else None)
        choice = replace(choice, url=url, key=key)
        return replace(
            choice, name=name or deployment_in(url) or await self._only_model(role, choice)
        )

    async def model(self, role: Role, temperature: float, choice: Choice | None = None) -> Client:
        """Return a client for the role's model, or for `choice`, with its profile as known now."""
        choice = choice or await self.choice(role)
        if (key := (role, choice, temperature)) not in self._clients:
            client = self._clients.setdefault(key, await self._open(role, choice, temperature))
            if role == "agent":
                self._agent_id = client.id
            pictures, tools = role != "judge", role in ("agent", "builder")
            await self.repeating_refused(
                lambda: self._limited(client).require(pictures=pictures, tools=tools)
            )
        return self._limited(self._clients[key])

    async def repeating_refused(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Do some work, and do it again whenever a server refuses its pictures or tools.

        The work must get its clients from `model`, which has the lower profile by then.
        """
        while True:
            try:
                return await work()
            except Unsupported as refusal:
                if refusal.at_most == refusal.refused:  # Another try would be the same.
                    raise RoleFailed(str(refusal)) from None
                self._announce(refusal)
                self.limit(refusal.model_id, refusal.at_most)

    def limit(self, model_id: str, at_most: Profile) -> None:
        """Lower a model's profile to `at_most` from now on, in every role that it plays."""
        self._limits[model_id] = self._limits.get(model_id, at_most).limited_to(at_most)
        for key, client in self._clients.items():
            self._clients[key] = self._limited(client)

    def _limited(self, client: Client) -> Client:
        """Return the client, or a copy with a lower profile. Work in progress keeps the old one."""
        profile = client.profile.limited_to(self._limits.get(client.id, client.profile))
        if profile != client.profile:
            client = copy.copy(client)
            client.profile = profile
        return client

    def _announce(self, refusal: Unsupported) -> None:
        """Tell the user that a model takes no pictures or no tools, unless that is known."""
        known = refusal.refused.limited_to(self._limits.get(refusal.model_id, refusal.refused))
        if known.max_pictures and not refusal.at_most.max_pictures:
            is_agent = refusal.model_id == self._agent_id
            log.warning("%s %s", refusal, _TOLD_IN_WORDS if is_agent else _WORKS_FROM_TEXT)
        # A missing remedy means that nothing is wrong, as with an embedded model's chat template.
        if known.tool_calls == "native" != refusal.at_most.tool_calls and refusal.remedy:
            log.warning("%s %s %s", refusal, _TOOLS_IN_PROMPT, refusal.remedy)

    async def _open(self, role: Role, choice: Choice, temperature: float) -> Client:
        """Make a client, with the profile that the settings allow."""
        settings, client = self.settings, await self._client(role, choice, temperature)
        is_served = isinstance(client, EndpointModel)
        allowed: Json = {"max_pictures": settings.max_images}
        # These two settings are about the agent's model, in whichever role.
        if settings.text_only and choice == await self.choice("agent"):
            allowed["max_pictures"] = 0
        if settings.prompted_tools and is_served and choice == await self.choice("agent"):
            allowed["tool_calls"] = "prompted"
        profile = Profile(**allowed)
        client.profile = profile if is_served else client.profile.limited_to(profile)
        return client

    async def _client(self, role: Role, choice: Choice, temperature: float) -> Client:
        settings = self.settings
        if choice.given:
            return CallersModel.of(choice.given)
        if choice.embedded:
            usual = 1024
        elif thinks(choice.name):
            usual = THINKING_TOKENS
        else:
            usual = 2048
        shared: Json = {
            "model_name": choice.name,
            "temperature": temperature,
            "max_tokens": settings.max_reply_tokens or usual,
        }
        if choice.embedded:
            embedded.require_local()
            folder = await asyncio.to_thread(fetch_model, choice.name.removeprefix(embedded.PREFIX))
            return embedded.EmbeddedModel(folder=folder, **shared)
        at_agents_url = role == "agent" or choice.url == settings.base_url
        return EndpointModel(
            connection=self._connect(choice),
            retries=settings.retries,
            context_tokens=settings.context_tokens if at_agents_url else None,
            extra_body=choice.body or {},
            key_variable=choice.key_variable,
            may_think_longer=not settings.max_reply_tokens,
            queue=None if settings.concurrency else self._queues[choice.url],
            **shared,
        )

    async def _default(self, role: Role) -> Choice:
        if role == "agent":
            return Choice(embedded.PREFIX + await asyncio.to_thread(embedded.default_model))
        other = stand_in_for(self.settings, role)
        assert other != role, "code plays this role"
        return _with_body(await self.choice(other), self.settings.of(role))

    def _endpoint(self, role: Role) -> Choice:
        """Return the role's address. It inherits a key or a header only with the URL it is for."""
        own, variable = self.settings.of(role), f"MEMEAGENT_{prefix_of(role).upper()}API_KEY"
        mine = Choice("", own.base_url, own.api_key, variable, own.extra_headers, own.extra_body)
        parent = Choice("") if role == "agent" else self._endpoint(parent_of(self.settings, role))
        if not parent.url or mine.url not in (None, parent.url):
            return mine
        if (mine.key or mine.headers) and not mine.url:
            raise SetupError(
                f"The {role} has its own key or headers but no URL, and they are not sent to "
                f"another role's server. Give --{role}-base-url."
            )
        shared = replace(parent, headers=mine.headers or parent.headers)
        return mine if mine.key else _with_body(shared, own)

    def _connect(self, choice: Choice) -> Connection:
        timeout, bundle = self.settings.timeout, self.settings.ca_bundle
        self._connections.append(
            Connection(choice.url or "", choice.key, timeout, choice.headers, bundle)
        )
        return self._connections[-1]

    async def _only_model(self, role: Role, choice: Choice) -> str:
        """Return the name of the one model that a server has, and raise if it has more or none."""
        flag = flag_of(role, "model")
        try:
            names = [str(model["id"]) for model in await self._connect(choice).models()]
        except Fault as fault:
            if fault.kind == "key":
                remedy = f"Set {choice.key_variable}."
            elif fault.status:
                remedy = f"Check that the URL ends in /v1, or give {flag}."
            else:
                remedy = ""
            raise RoleFailed(
                f"{choice.url} did not list its models: {fault.message[:200]}. {remedy}".strip()
            ) from None
        if len(names) != 1:
            served = ", ".join([*names[:8], "…"] if len(names) > 8 else names)
            raise SetupError(f"{choice.url} serves {served or 'no model'}. Choose with {flag}.")
        return names[0]


def _with_body(choice: Choice, own: RoleSettings) -> Choice:
    return choice if own.extra_body is None else replace(choice, body=own.extra_body)


def box_scale(settings: Settings, name: str) -> Scale | None:
    """Return the scale that the model writes boxes in, or None if it cannot point at things."""
    if settings.box_scale:
        return None if settings.box_scale == "none" else settings.box_scale
    if re.search(r"smolvlm|llava", name, re.I):
        return None
    return "pixels" if re.search(r"qwen2[._-]?5-?vl", name, re.I) else "thousandths"
