"""Which model plays each role, and making it."""

import asyncio
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from memeagent.models.base import Model
from memeagent.models.callers import CallersModel
from memeagent.models.endpoint.chat import EndpointModel
from memeagent.models.endpoint.connection import Connection, deployment_in
from memeagent.models.endpoint.dialect import THINKING_TOKENS, thinks
from memeagent.models.endpoint.faults import Fault
from memeagent.models.local import embedded
from memeagent.models.wire import Json
from memeagent.settings import ROLES, Role, RoleSettings, Settings, flag_of, prefix_of
from tooling.hub import fetch_model
from tooling.vision.boxes import Scale
from tracebuilder.runtime.budget import Price
from tracebuilder.runtime.errors import RoleFailed, SetupError

SIMILARITY = "similarity"
KEYS = "keys"
_OPENAI = "https://api.openai.com/v1"
_OPENAI_NAME = re.compile(r"gpt-(?!oss)|o\d")


@dataclass(frozen=True)
class Choice:
    """A model by name, and where it is served."""

    name: str
    url: str | None = None
    key: SecretStr | None = None
    key_variable: str = "MEMEAGENT_API_KEY"
    headers: Mapping[str, SecretStr] | None = field(default=None, compare=False)
    body: Json | None = field(default=None, compare=False)
    given: BaseChatModel | None = field(default=None, compare=False, repr=False)
    """The caller's own, which needs no address."""

    @property
    def embedded(self) -> bool:
        return self.name.startswith(embedded.PREFIX)

    @property
    def proxy(self) -> bool:
        return self.name == SIMILARITY

    @property
    def by_keys(self) -> bool:
        return self.name == KEYS


class Roles:
    """Resolves each role when it is first needed, so that a command loads only what it uses."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._choices: dict[Role, Choice] = {}
        self._connections: list[Connection] = []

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
        """The model of this name at the role's endpoint, or without a name the role's default."""
        if name and role in self.settings.chat_models and name == self.settings.of(role).model:
            return Choice(name, given=self.settings.chat_models[role])
        if not name and not self.settings.of(role).base_url:
            return await self._default(role)
        if name == SIMILARITY and role not in ("judge", "verifier"):
            raise SetupError(f"similarity only judges and verifies. Name a model as the {role}.")
        if name == KEYS and role != "judge":
            raise SetupError(f"keys only judges. Name a model as the {role}.")
        if name and (name in (SIMILARITY, KEYS) or name.startswith(embedded.PREFIX)):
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

    async def model(self, choice: Choice, role: Role, temperature: float) -> Model:
        settings = self.settings
        usual = 1024 if choice.embedded else THINKING_TOKENS if thinks(choice.name) else 2048
        shared: Json = {
            "model_name": choice.name,
            "temperature": temperature,
            "max_tokens": settings.max_reply_tokens or usual,
            "text_only": settings.text_only and choice == await self.choice("agent"),
        }
        if choice.given:
            most = getattr(choice.given, "max_tokens", None) or shared["max_tokens"]
            return CallersModel(inner=choice.given, **shared | {"max_tokens": most})
        if choice.embedded:
            embedded.require_local()
            folder = await asyncio.to_thread(fetch_model, choice.name.removeprefix(embedded.PREFIX))
            return embedded.EmbeddedModel(folder=folder, **shared)
        at_agents_url = role == "agent" or choice.url == settings.base_url
        return EndpointModel(
            connection=self._connect(choice),
            retries=settings.retries,
            context_tokens=settings.context_tokens if at_agents_url else None,
            max_images=settings.max_images,
            prompted_tools=settings.prompted_tools and choice == await self.choice("agent"),
            extra_body=choice.body or {},
            key_variable=choice.key_variable,
            may_think_longer=not settings.max_reply_tokens,
            **shared,
        )

    async def _default(self, role: Role) -> Choice:
        if role == "agent":
            return Choice(embedded.PREFIX + await asyncio.to_thread(embedded.default_model))
        if (other := stand_in_for(self.settings, role)) == role:
            return Choice(SIMILARITY)
        return _with_body(await self.choice(other), self.settings.of(role))

    def _endpoint(self, role: Role) -> Choice:
        """A key or a header is inherited only together with the URL that it was set for."""
        own, variable = self.settings.of(role), f"MEMEAGENT_{prefix_of(role).upper()}API_KEY"
        mine = Choice("", own.base_url, own.api_key, variable, own.extra_headers, own.extra_body)
        parent = Choice("") if role == "agent" else self._endpoint(_parent(self.settings, role))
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
        flag = flag_of(role, "model")
        try:
            names = [str(model["id"]) for model in await self._connect(choice).models()]
        except Fault as fault:
            remedy = f"Set {choice.key_variable}." if fault.kind == "key" else ""
            remedy = remedy or (
                f"Check that the URL ends in /v1, or give {flag}." if fault.status else ""
            )
            raise RoleFailed(
                f"{choice.url} did not list its models: {fault.message[:200]}. {remedy}".strip()
            ) from None
        if len(names) != 1:
            served = ", ".join(names[:8]) + ", …" * (len(names) > 8)
            raise SetupError(f"{choice.url} serves {served or 'no model'}. Choose with {flag}.")
        return names[0]


def _with_body(choice: Choice, own: RoleSettings) -> Choice:
    return choice if own.extra_body is None else replace(choice, body=own.extra_body)


def _parent(settings: Settings, role: Role) -> Role:
    """The role from which this one takes what it was not given."""
    if role in ("judge", "builder"):
        return "agent"
    return "builder" if settings.of("judge").model == KEYS else "judge"


def stand_in_for(settings: Settings, role: Role) -> Role:
    """The role whose model this one uses, known from the settings alone."""
    own = settings.of(role).model or settings.of(role).base_url
    if own or role == "agent" or (role == "judge" and judge_is_proxy(settings)):
        return role
    if role == "curator" and judge_is_proxy(settings):
        return stand_in_for(settings, "builder")
    return stand_in_for(settings, _parent(settings, role))


def roles_in_use(settings: Settings) -> tuple[Role, ...]:
    return (*ROLES, "builder") if stand_in_for(settings, "builder") == "builder" else ROLES


def is_free(settings: Settings, role: Role) -> bool:
    """Whether code plays this role, so that it makes no call and needs no price."""
    owner = stand_in_for(settings, role)
    name = settings.of(owner).model
    return name in (SIMILARITY, KEYS) or (owner == "judge" and judge_is_proxy(settings))


def judge_is_proxy(settings: Settings) -> bool:
    judge = settings.of("judge")
    return (
        judge.model == SIMILARITY if judge.model or judge.base_url else agent_is_embedded(settings)
    )


def agent_is_embedded(settings: Settings) -> bool:
    return settings.model.startswith(embedded.PREFIX) if settings.model else not settings.base_url


def price_of(settings: Settings, role: Role) -> Price | None:
    """A role's own price, or that of the role whose model it uses."""
    for each in (role, stand_in_for(settings, role)):
        if numbers := settings.of(each).price:
            return Price(prompt=numbers[0], completion=numbers[1])
    return None


def box_scale(settings: Settings, name: str) -> Scale | None:
    """The scale that the model writes boxes in. None for one that cannot point at things."""
    if settings.box_scale:
        return None if settings.box_scale == "none" else settings.box_scale
    if re.search(r"smolvlm|llava", name, re.I):
        return None
    return "pixels" if re.search(r"qwen2[._-]?5-?vl", name, re.I) else "thousandths"


def default_concurrency(settings: Settings) -> int:
    return settings.concurrency or (1 if agent_is_embedded(settings) else 8)
