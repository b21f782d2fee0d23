"""Which model plays each role, and making it."""

import asyncio
import logging
import os
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from pydantic import SecretStr

from memeagent.models import embedded
from memeagent.models.connection import Connection
from memeagent.models.dialect import thinks
from memeagent.models.endpoint import EndpointModel
from memeagent.models.faults import Fault
from memeagent.models.pictures import PicturesRefused
from memeagent.settings import ROLES, Role, Settings, prefix_of
from tooling.boxes import Scale
from tooling.hub import fetch_model
from tracebuilder.budget import Price, charge_retry
from tracebuilder.errors import RoleFailed, SetupError

log = logging.getLogger(__name__)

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

    @property
    def embedded(self) -> bool:
        return self.name.startswith(embedded.PREFIX)

    @property
    def proxy(self) -> bool:
        return self.name == SIMILARITY

    @property
    def by_keys(self) -> bool:
        return self.name == KEYS


class _Teacher(EndpointModel):
    """A verifier, curator or builder. Each can work from text, if its server refuses pictures."""

    async def reply(self, messages: list[BaseMessage], **options: Any) -> AIMessage:
        try:
            return await super().reply(messages, **options)
        except PicturesRefused:
            if self.sees:
                log.warning(
                    "%s takes no pictures, so it works from text and cannot compare look-alikes.",
                    self.model_name,
                )
            self.drop_pictures()
        charge_retry()
        return await super().reply(messages, **options)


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
            self._choices[role] = await self.choose(role, self._setting(role, "model"))
        return self._choices[role]

    async def choose(self, role: Role, name: str | None) -> Choice:
        """The model of this name at the role's endpoint, or without a name the role's default."""
        own_url = self._setting(role, "base_url")
        if not name and not own_url:
            return await self._default(role)
        if name == SIMILARITY and role not in ("judge", "verifier"):
            raise SetupError(f"similarity only judges and verifies. Name a model as the {role}.")
        if name == KEYS and role != "judge":
            raise SetupError(f"keys only judges. Name a model as the {role}.")
        if name and (name in (SIMILARITY, KEYS) or name.startswith(embedded.PREFIX)):
            return Choice(name)
        url, key, variable = self._endpoint(role)
        openai_key = SecretStr(os.environ.get("OPENAI_API_KEY", "").strip()) or None
        openai_url = (os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        if not url and name and _OPENAI_NAME.match(name) and (key or openai_key):
            url = openai_url
        if not url:
            flag = f"--{prefix_of(role).replace('_', '-')}base-url"
            raise SetupError(
                f"The {role} {name} has no server. Give {flag}, "
                f"or write local:{name} to run it here."
            )
        key = key or (openai_key if url == openai_url else None)
        choice = Choice(name or "", url, key, variable)
        return choice if name else replace(choice, name=await self._only_model(role, choice))

    async def teacher(self, choice: Choice, role: Role, temperature: float) -> BaseChatModel:
        """Like `model`, but it goes on without pictures if they are refused."""
        return await self.model(choice, role, temperature, _Teacher)

    async def model(
        self,
        choice: Choice,
        role: Role,
        temperature: float,
        endpoint: type[EndpointModel] = EndpointModel,
    ) -> BaseChatModel:
        settings = self.settings
        text_only = settings.text_only and choice == await self.choice("agent")
        if choice.embedded:
            embedded.require_local()
            folder = await asyncio.to_thread(fetch_model, choice.name.removeprefix(embedded.PREFIX))
            return embedded.EmbeddedModel(
                folder=folder,
                temperature=temperature,
                max_tokens=max_tokens(settings, choice),
                text_only=text_only,
            )
        at_agents_url = role == "agent" or choice.url == settings.base_url
        return endpoint(
            model_name=choice.name,
            connection=self._connect(choice),
            temperature=temperature,
            max_tokens=max_tokens(settings, choice),
            retries=settings.retries,
            context_tokens=settings.context_tokens if at_agents_url else None,
            max_images=settings.max_images,
            text_only=text_only,
            key_variable=choice.key_variable,
        )

    def _setting(self, role: Role, name: str) -> str | None:
        value: str | None = getattr(self.settings, prefix_of(role) + name)
        return value

    async def _default(self, role: Role) -> Choice:
        if role == "agent":
            return Choice(embedded.PREFIX + await asyncio.to_thread(embedded.default_model))
        other = stand_in_for(self.settings, role)
        return Choice(SIMILARITY) if other == role else await self.choice(other)

    def _endpoint(self, role: Role) -> tuple[str | None, SecretStr | None, str]:
        """The role's URL and key. A key is inherited only together with the URL it was set for."""
        url, key = (
            self._setting(role, "base_url"),
            getattr(self.settings, f"{prefix_of(role)}api_key"),
        )
        variable = f"MEMEAGENT_{prefix_of(role).upper()}API_KEY"
        if role == "agent":
            return url, key, variable
        parent_url, parent_key, parent_variable = self._endpoint(_parent(self.settings, role))
        if key and not url and parent_url:
            raise SetupError(
                f"The {role} has its own key but no URL, and the key is not sent to another role's "
                f"server. Give --{role}-base-url."
            )
        if not key and parent_url and url in (None, parent_url):
            return parent_url, parent_key, parent_variable
        return url, key, variable

    def _connect(self, choice: Choice) -> Connection:
        self._connections.append(Connection(choice.url or "", choice.key, self.settings.timeout))
        return self._connections[-1]

    async def _only_model(self, role: Role, choice: Choice) -> str:
        flag = f"--{prefix_of(role).replace('_', '-')}model"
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


def _parent(settings: Settings, role: Role) -> Role:
    """The role from which this one takes what it was not given."""
    if role in ("judge", "builder"):
        return "agent"
    return "builder" if settings.judge_model == KEYS else "judge"


def stand_in_for(settings: Settings, role: Role) -> Role:
    """The role whose model this one uses, known from the settings alone."""
    prefix = prefix_of(role)
    own = getattr(settings, f"{prefix}model") or getattr(settings, f"{prefix}base_url")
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
    name = getattr(settings, f"{prefix_of(owner)}model")
    return name in (SIMILARITY, KEYS) or (owner == "judge" and judge_is_proxy(settings))


def judge_is_proxy(settings: Settings) -> bool:
    if settings.judge_model or settings.judge_base_url:
        return settings.judge_model == SIMILARITY
    return agent_is_embedded(settings)


def agent_is_embedded(settings: Settings) -> bool:
    return settings.model.startswith(embedded.PREFIX) if settings.model else not settings.base_url


def price_of(settings: Settings, role: Role) -> Price | None:
    """A role's own price, or that of the role whose model it uses."""
    for each in (role, stand_in_for(settings, role)):
        if numbers := getattr(settings, f"{prefix_of(each)}price"):
            return Price(prompt=numbers[0], completion=numbers[1])
    return None


def max_tokens(settings: Settings, choice: Choice) -> int:
    usual = 1024 if choice.embedded else 8192 if thinks(choice.name) else 2048
    return settings.max_reply_tokens or usual


def box_scale(settings: Settings, name: str) -> Scale | None:
    """The scale that the model writes boxes in. None for one that cannot point at things."""
    if settings.box_scale:
        return None if settings.box_scale == "none" else settings.box_scale
    if re.search(r"smolvlm|llava", name, re.I):
        return None
    return "pixels" if re.search(r"qwen2[._-]?5-?vl", name, re.I) else "thousandths"
