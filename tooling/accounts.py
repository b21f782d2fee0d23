"""The key and the address of a hosted service."""

import re
from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple

from pydantic import SecretStr

from tracebuilder.runtime.errors import SetupError


class Account(NamedTuple):
    key: SecretStr | None = None
    url: str | None = None


Accounts = Mapping[str, Account]
"""The account for each service, by the service's name."""


class Service:
    """The base of search providers and embedders, which holds the service's key and address.

    A service with a `default_url` gets the setting `NAME_url`. Unless its `key_use` is "none", it
    also gets the setting `NAME_api_key` and the variable `NAME_API_KEY`.
    """

    service: ClassVar[str]
    default_url: ClassVar[str] = ""
    key_use: ClassVar[Literal["required", "optional", "none"]] = "required"

    def __init__(self, accounts: Accounts) -> None:
        key, url = accounts.get(self.service, Account())
        self.url, self.key = url or self.default_url, key.get_secret_value().strip() if key else ""
        variable = f"{self.service.upper()}_API_KEY"
        if self.default_url and self.key_use == "required" and not self.key:
            raise SetupError(f"{self.service} needs a key. Set {variable}.")
        if not re.fullmatch("[!-~]*", self.key):
            raise SetupError(f"{variable} holds a character that no key has. Copy it again.")
