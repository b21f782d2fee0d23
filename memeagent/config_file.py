"""Reading the settings in `memeagent.toml`, in the working folder."""

import tomllib
from pathlib import Path
from typing import Any

from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import read_unicode

CONFIG = Path("memeagent.toml")


def read_config() -> dict[str, Any]:
    if not CONFIG.is_file():
        return {}
    try:
        table = tomllib.loads(read_unicode(CONFIG))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{CONFIG} is not valid TOML: {error}. Mend that line.") from None
    return {name.replace("-", "_"): value for name, value in table.items()}
