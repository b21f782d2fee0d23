"""Settings. Flags and arguments beat `MEMEAGENT_*` variables, which beat `memeagent.toml`."""

import difflib
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain, product
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    JsonValue,
    PrivateAttr,
    SecretStr,
    ValidationError,
    create_model,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from guides.apply import ToolLike, as_tools
from memeagent.config_file import CONFIG, read_config
from memeagent.datasets.records import LONGEST_CONTEXT
from tooling.accounts import Account, Accounts
from tooling.embedders import EMBEDDERS
from tooling.hub import use_device
from tooling.web.providers import GROUPS, PROVIDERS
from tooling.web.providers.mediawiki import WIKIPEDIA, WIKIPEDIA_URL
from tooling.web.urls import web_url
from tracebuilder.runtime.errors import SetupError, warn_once

log = logging.getLogger(__name__)

Role = Literal["agent", "judge", "verifier", "curator", "builder"]
ROLES: tuple[Role, ...] = ("agent", "judge", "verifier", "curator")
"""The roles of every run. The agent builds the traces too, unless a builder is given."""
SERVICES = [service for service in (*PROVIDERS, *EMBEDDERS) if service.default_url]
"""Those that have an address."""
_KEYS = [f"{service.service}_api_key" for service in SERVICES if service.key_use != "none"]

LONGEST_QUESTION = 1000
MAX_ROUNDS = 5
"""The rounds of tool calls that the paper allows."""

DECIDING_SETTINGS = {
    *("lang", "temperature", "box_scale", "allow_domains", "block_domains", "top_k"),
    *("max_images", "context_tokens", "text_only", "prompted_tools"),
}
"""The plain settings that change the agent's answers, so that a run must keep to them."""

_OWN_FIELDS = {"model", "messages", "tools", "n", "max_tokens", "max_completion_tokens"}


def _listed(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _price(value: Any) -> Any:
    return _listed(value.replace("/", " ") if isinstance(value, str) else value)


def _table(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError('give a JSON object such as {"name": "value"}') from None


def _pairs(value: Any) -> Any:
    if isinstance(value, dict):
        return list(value.items())
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    if any(isinstance(item, str) and not re.fullmatch(r"\s*\w+\s*=.*", item) for item in items):
        raise ValueError("give ROLE=NAME, such as label=gold_hate")
    return [[*map(str.strip, i.split("=", 1))] if isinstance(i, str) else i for i in items]


def _url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give a full address such as http://localhost:8000/v1")
    if parts.username or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise ValueError("keep keys out of the address, and set the role's api_key instead")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions")).geturl()


def _body(fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if taken := sorted(fields.keys() & _OWN_FIELDS):
        raise ValueError(f"leave out {taken[0]}, which memeagent sets itself")
    return fields


def _provider(name: str) -> str:
    known = [WIKIPEDIA, *(provider.service for provider in PROVIDERS), *GROUPS]
    if name not in known and not ((url := web_url(name)) and not url.userinfo):
        raise ValueError(f"choose from {', '.join(known)}, or give a wiki's full address")
    return name


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name := name.strip().lower()):
        raise ValueError("choose from auto, cpu, mps, cuda, or one card such as cuda:1")
    return name


def _key(value: SecretStr) -> SecretStr:
    key = value.get_secret_value().strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("a key is one line of ASCII; copy it again")
    return SecretStr(key)


Url = Annotated[str, AfterValidator(_url)]
Key = Annotated[SecretStr, AfterValidator(_key)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed)]
Amount = Annotated[float, Field(ge=0)]
Price = Annotated[tuple[Amount, Amount] | None, NoDecode, BeforeValidator(_price)]
Provider = Annotated[str, AfterValidator(_provider)]
Headers = dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Key]
Body = Annotated[dict[str, JsonValue], AfterValidator(_body)]


class RoleSettings(BaseModel):
    """The agent's go by these names, and another role's have its name in front."""

    model: str | None = None
    base_url: Url | None = None
    api_key: Key | None = Field(None, description="The key for the agent's endpoint.")
    price: Price = None
    extra_headers: Annotated[Headers | None, NoDecode, BeforeValidator(_table)] = Field(
        None, description="Headers for the agent's requests. Their values are hidden as keys are."
    )
    extra_body: Annotated[Body | None, NoDecode, BeforeValidator(_table)] = None


class Settings(BaseSettings, RoleSettings):
    """All the settings, which `load_settings` builds.

    One that has a flag is described by the flag's help in cli/options.py, and any other by its
    field. The table in docs/reference.md is generated from both.
    """

    model_config = SettingsConfigDict(
        env_prefix="MEMEAGENT_",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    temperature: float | None = Field(
        None,
        ge=0,
        le=2,
        description="The agent's. By default 0.7, but outside adapt it is 0 for detecting and "
        "for the embedded model.",
    )
    max_reply_tokens: int | None = Field(None, ge=16)
    context_tokens: int | None = Field(
        None,
        ge=1024,
        description="The context window of the models at the agent's URL. "
        "By default the server is asked.",
    )
    text_only: bool = False
    prompted_tools: bool = Field(
        False, description="List the agent's tools in its prompt, even if its server takes tools."
    )
    max_images: int = Field(
        8, ge=1, description="The most pictures in one request, for every role."
    )
    box_scale: Literal["thousandths", "pixels", "none"] | None = Field(
        None,
        description="The unit of the model's crop boxes: thousandths, pixels, or none to crop "
        "by panel only. By default the model's name decides.",
    )
    timeout: float = Field(300, gt=0)
    ca_bundle: Folder | None = Field(
        None, description="A PEM file of more certificate authorities to trust."
    )
    retries: int = Field(4, ge=0, description="How often a failed model call is repeated.")
    concurrency: int | None = Field(None, ge=1, le=1024)
    device: Annotated[str, AfterValidator(_device)] = "auto"
    ray: str | None = None
    workers: int | None = Field(None, ge=1, le=1024)

    guides: Folder | None = None
    max_rounds: int = Field(MAX_ROUNDS, ge=1, le=100)
    search_first: bool = Field(
        True,
        description="Put what the library recognises into the first request to the model. "
        "The flag --no-search-first turns it off.",
    )
    effort: Literal["light", "medium", "heavy"] = "medium"
    test: str | None = None
    keep_facts: bool = False
    lang: str | None = Field(None, max_length=40)
    context: str = Field("", max_length=LONGEST_CONTEXT)
    question: str = Field("", max_length=LONGEST_QUESTION)
    column: Annotated[tuple[tuple[str, str], ...], NoDecode, BeforeValidator(_pairs)] = ()
    home: Folder = Field(
        default_factory=lambda: user_data_path("memeagent", appauthor=False),
        description="Your data folder, such as ~/.local/share/memeagent. It holds the default "
        "library, caches and unfinished evaluations.",
    )
    library: Folder | None = None
    embedder: str | None = None
    ranker: Folder | None = None
    top_k: int = Field(5, ge=1, le=50)

    web: Annotated[tuple[Provider, ...], NoDecode, BeforeValidator(_listed)] = ()
    wiki_contact: str = Field(
        "",
        pattern=r"^[ -~]*$",
        max_length=200,
        description="Your email address or site, which is sent to wikis with each request.",
    )
    wikipedia_url: Url = Field(WIKIPEDIA_URL, description="Wikipedia's address, or a mirror's.")
    offline: bool = False
    upload_images: bool = False
    web_cache_hours: float = Field(
        168, ge=0, description="How long a web search is kept on disk. 0 turns the cache off."
    )
    allow_domains: Words = Field((), description="Keep only web pages on these domains.")
    block_domains: Words = Field(
        (), description="Drop pages and pictures on these domains, even allowed ones."
    )

    _chat_models: dict[Role, Any] = PrivateAttr(default_factory=dict)
    _tools: list[Any] = PrivateAttr(default_factory=list)

    @property
    def tools(self) -> list[Any]:
        """The LangChain tools that a program gave the agent, beside ours."""
        return self._tools

    @property
    def chat_models(self) -> dict[Role, Any]:
        """The LangChain models that a program gave in place of a role's model name."""
        return self._chat_models

    def of(self, role: Role) -> RoleSettings:
        own = {name: getattr(self, prefix_of(role) + name) for name in RoleSettings.model_fields}
        return RoleSettings.model_construct(**own)

    @property
    def accounts(self) -> Accounts:
        names = [service.service for service in SERVICES]
        return {
            n: Account(getattr(self, f"{n}_api_key", None), getattr(self, f"{n}_url"))
            for n in names
        }

    @property
    def library_folder(self) -> Path:
        return self.library or self.home / "library"

    @property
    def may_upload(self) -> bool:
        return self.upload_images and not self.offline


def prefix_of(role: Role) -> str:
    return "" if role == "agent" else f"{role}_"


def flag_of(role: Role, setting: str) -> str:
    return f"--{prefix_of(role)}{setting}".replace("_", "-")


def _role_fields(role: Role) -> Iterator[tuple[str, Any]]:
    for name, field in RoleSettings.model_fields.items():
        own = copy(field)
        if field.description:
            own.description = field.description.replace("agent", role)
        elif name == "extra_body" and role != "agent":  # Only the agent's has a flag.
            own.description = f"More fields for the {role}'s requests."
        yield prefix_of(role) + name, (field.annotation, own)


def _service_fields() -> Iterator[tuple[str, Any]]:
    for service in SERVICES:
        name = service.service
        if (key := f"{name}_api_key") in _KEYS:
            about = f"The key for {name}. The variable {key.upper()} sets it too."
            yield key, (Key | None, Field(None, description=about))
        about = f"Where requests to {name} go."
        yield f"{name}_url", (Url, Field(service.default_url, description=about))


_MORE = dict(chain(*map(_role_fields, get_args(Role)), _service_fields()))
AllSettings = create_model("AllSettings", __base__=Settings, __module__=__name__, **_MORE)


def load_settings(tools: Iterable[ToolLike] = (), **given: Any) -> Settings:
    """Merge the three layers. A value of None counts as not given.

    The `device` takes effect at once, for every model that this process loads afterwards.
    """
    models: dict[Role, Any] = {}
    for role in get_args(Role):
        if not isinstance(model := given.get(f"{prefix_of(role)}model"), str | None):
            models[role], given[f"{prefix_of(role)}model"] = model, _chat_model_name(role, model)
    variables = {key: os.environ[key.upper()] for key in _KEYS if os.environ.get(key.upper())}
    layers = {
        str(CONFIG): read_config(),
        "the environment": variables | EnvSettingsSource(AllSettings)(),
        "the options": {name: value for name, value in given.items() if value is not None},
    }
    values: dict[str, Any] = {}
    where: dict[str, str] = {}
    for source, layer in layers.items():
        for prefix, secret in product(map(prefix_of, get_args(Role)), ("api_key", "extra_headers")):
            _unbind(f"{prefix}base_url", prefix + secret, values, where, layer)
        values |= layer
        where |= dict.fromkeys(layer, source)
    try:
        settings = AllSettings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        problem = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            near = difflib.get_close_matches(name, AllSettings.model_fields, n=1, cutoff=0.8)
            problem = "there is no such setting" + (
                f"; did you mean {near[0]}" if near else "; a command's own options are flags only"
            )
        raise SetupError(f"{name} in {where.get(name, 'the settings')}: {problem}.") from None
    _warn_of_near_misses()
    use_device(settings.device)
    settings.chat_models.update(models)
    settings.tools.extend(as_tools(tools, for_guides=True) if tools else ())
    return settings


def _warn_of_near_misses() -> None:
    """A misspelt variable would otherwise be ignored, and its key reported as missing."""
    known = [f"MEMEAGENT_{name.upper()}" for name in (*AllSettings.model_fields, "token")]
    for name in os.environ:
        if name.upper().startswith(("MEMEAGENT_", "MEME_AGENT_")) and name.upper() not in known:
            meant = re.sub("^MEME_?AGENT_(AGENT_)?", "MEMEAGENT_", name.upper())
            meant = meant.replace("MEMEAGENT_KEY", "MEMEAGENT_API_KEY")
            for near in difflib.get_close_matches(meant, known, n=1, cutoff=0.85):
                warn_once(log, f"{name} is no setting, and is ignored. Did you mean {near}?")


def _chat_model_name(role: Role, model: object) -> str:
    from langchain_core.language_models import BaseChatModel

    if not isinstance(model, BaseChatModel):
        raise SetupError(
            f"{prefix_of(role)}model is a {type(model).__name__}. Give a name, or a LangChain "
            "chat model with no tools bound."
        )
    return model_name(model)


def _unbind(
    url: str, key: str, values: dict[str, Any], where: dict[str, str], layer: dict[str, Any]
) -> None:
    """A key that was set together with a URL does not follow when a higher layer moves it."""
    bound = values.get(key) and url in values and where[key] == where[url]
    moved = url in layer and str(layer[url]).rstrip("/") != str(values.get(url)).rstrip("/")
    if bound and moved and key not in layer:
        log.warning("%s in %s was set for another URL, so it is not sent.", key, where[key])
        values[key] = None


def model_name(thing: object) -> str:
    names = (getattr(thing, field, None) for field in ("model_name", "model", "__name__"))
    return next((name for name in names if isinstance(name, str)), type(thing).__name__)
