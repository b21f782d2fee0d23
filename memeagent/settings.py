"""Settings. Flags and arguments beat `MEMEAGENT_*` variables, which beat `memeagent.toml`."""

import difflib
import logging
import os
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from memeagent.config_file import CONFIG, read_config
from tracebuilder.errors import SetupError

log = logging.getLogger(__name__)

Role = Literal["agent", "judge", "verifier", "curator", "builder"]
ROLES: tuple[Role, ...] = ("agent", "judge", "verifier", "curator")
"""The roles of every run. The agent builds the traces too, unless a builder is given."""
_USUAL_VARIABLES = {
    "tavily_api_key": "TAVILY_API_KEY",
    "serpapi_api_key": "SERPAPI_API_KEY",
    "jina_api_key": "JINA_API_KEY",
}


def _listed(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _price(value: Any) -> Any:
    return value.replace("/", " ").replace(",", " ").split() if isinstance(value, str) else value


def _url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give a full address such as http://localhost:8000/v1")
    if parts.username or parts.query:
        raise ValueError("keep keys out of the address, and set the role's api_key instead")
    return value.rstrip("/").removesuffix("/chat/completions")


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
Providers = Annotated[
    tuple[Literal["tavily", "serpapi", "ddgs"], ...], NoDecode, BeforeValidator(_listed)
]


class Settings(BaseSettings):
    """Every setting is described in docs/settings.md. Build one with `load_settings`."""

    model_config = SettingsConfigDict(
        env_prefix="MEMEAGENT_",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    model: str | None = None
    base_url: Url | None = None
    api_key: Key | None = None
    price: Price = None
    judge_model: str | None = None
    judge_base_url: Url | None = None
    judge_api_key: Key | None = None
    judge_price: Price = None
    verifier_model: str | None = None
    verifier_base_url: Url | None = None
    verifier_api_key: Key | None = None
    verifier_price: Price = None
    curator_model: str | None = None
    curator_base_url: Url | None = None
    curator_api_key: Key | None = None
    curator_price: Price = None
    builder_model: str | None = None
    builder_base_url: Url | None = None
    builder_api_key: Key | None = None
    builder_price: Price = None

    temperature: float | None = Field(None, ge=0, le=2)
    max_reply_tokens: int | None = Field(None, ge=16)
    context_tokens: int | None = Field(None, ge=1024)
    text_only: bool = False
    max_images: int = Field(8, ge=1)
    box_scale: Literal["thousandths", "pixels", "none"] | None = None
    timeout: float = Field(300, gt=0)
    retries: int = Field(4, ge=0)
    concurrency: int | None = Field(None, ge=1, le=1024)
    ray: str | None = None
    workers: int | None = Field(None, ge=1, le=1024)

    guides: Folder | None = None
    lang: str | None = Field(None, max_length=40)
    home: Folder = Field(default_factory=lambda: user_data_path("memeagent", appauthor=False))
    library: Folder | None = None
    embedder: str | None = None
    ranker: Folder | None = None
    top_k: int = Field(5, ge=1, le=50)

    web: Providers = ()
    offline: bool = False
    upload_images: bool = False
    web_cache_hours: float = Field(168, ge=0)
    allow_domains: Words = ()
    block_domains: Words = ()
    tavily_api_key: Key | None = None
    tavily_url: Url = "https://api.tavily.com"
    serpapi_api_key: Key | None = None
    serpapi_url: Url = "https://serpapi.com"
    jina_api_key: Key | None = None
    jina_url: Url | None = None

    @property
    def library_folder(self) -> Path:
        return self.library or self.home / "library"

    @property
    def may_upload(self) -> bool:
        return self.upload_images and not self.offline


def prefix_of(role: Role) -> str:
    return "" if role == "agent" else f"{role}_"


def load_settings(**given: Any) -> Settings:
    """Merge the three layers. A value of None counts as not given."""
    variables = {n: os.environ[v] for n, v in _USUAL_VARIABLES.items() if os.environ.get(v)}
    layers = {
        str(CONFIG): read_config(),
        "the environment": variables | EnvSettingsSource(Settings)(),
        "the options": {name: value for name, value in given.items() if value is not None},
    }
    values: dict[str, Any] = {}
    where: dict[str, str] = {}
    for source, layer in layers.items():
        for prefix in map(prefix_of, get_args(Role)):
            _unbind_key(prefix, values, where, layer)
        values |= layer
        where |= dict.fromkeys(layer, source)
    try:
        return Settings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        problem = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            near = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0.8)
            problem = "there is no such setting" + (
                f"; did you mean {near[0]}" if near else "; a command's own options are flags only"
            )
        raise SetupError(f"{name} in {where.get(name, 'the settings')}: {problem}.") from None


def _unbind_key(
    prefix: str, values: dict[str, Any], where: dict[str, str], layer: dict[str, Any]
) -> None:
    """A key that was set together with a URL does not follow when a higher layer moves it."""
    url, key = f"{prefix}base_url", f"{prefix}api_key"
    bound = values.get(key) and url in values and where[key] == where[url]
    moved = url in layer and str(layer[url]).rstrip("/") != str(values.get(url)).rstrip("/")
    if bound and moved and key not in layer:
        log.warning("%s in %s was set for another URL, so it is not sent.", key, where[key])
        values[key] = None
