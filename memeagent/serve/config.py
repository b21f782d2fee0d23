"""Where the server listens, who may use it, and how much it takes on."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path

from tracebuilder.runtime.errors import SetupError

TOKEN_VARIABLE = "MEMEAGENT_TOKEN"

_TOKEN = re.compile(r"[!-~]{16,}")
_HOST_NAME = re.compile(r"[\w.-]+", re.ASCII)
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'


@dataclass(frozen=True)
class Config:
    host: str = "127.0.0.1"
    port: int = 8765
    """The port to listen on. The default avoids 8000, where vLLM listens."""
    token: str | None = field(default=None, repr=False)
    allow_hosts: tuple[str, ...] = ()
    queue: int = 32
    """How many requests may wait, beyond those being explained."""
    max_upload: int = 20_000_000
    upload_seconds: float = 60
    review: Path | None = None
    """A results file to review. No model is opened then."""

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise SetupError(
                f"Other machines could reach {self.host or 'every address'}, so {TOKEN_VARIABLE} "
                f"must be set. {_MAKE_ONE}"
            )
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise SetupError(
                f"{TOKEN_VARIABLE} needs at least 16 ASCII characters and no space. {_MAKE_ONE}"
            )
        if odd := [name for name in self.allow_hosts if not _HOST_NAME.fullmatch(name)]:
            raise SetupError(
                f"--allow-host {odd[0]} is not a host name. Give it without a scheme or a port."
            )


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"
