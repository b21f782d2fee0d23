"""Which services are searched, and how."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr

ProviderName = Literal["tavily", "serpapi", "ddgs"]


class WebConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    providers: tuple[ProviderName, ...] = ()
    """Only these are used, whichever keys are given. The first wins a tie in rank."""
    tavily_key: SecretStr | None = None
    serpapi_key: SecretStr | None = None
    tavily_url: str = "https://api.tavily.com"
    serpapi_url: str = "https://serpapi.com"
    upload_images: bool = False
    """Whether pictures may leave the machine."""
    cache_dir: Path | None = None
    cache_hours: float = Field(default=168, ge=0)
    """0 turns the cache off."""
    allow_domains: tuple[str, ...] = ()
    """If any are given, results come only from these and their subdomains."""
    block_domains: tuple[str, ...] = ()
