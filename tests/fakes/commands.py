"""Running the command line in this process."""

import json
from dataclasses import dataclass

from typer.testing import CliRunner

from memeagent.cli.app import app


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        (value,) = self.lines
        return value


def run(*arguments, code=0, input=None):
    result = CliRunner().invoke(app, [*map(str, arguments)], input=input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return Ran(result.exit_code, result.stdout, result.stderr)
