"""The command line adds nothing to the API, and starts only with our own packages."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import memeagent
from memeagent import api
from memeagent.cli.app import app
from memeagent.settings import AllSettings

ABOUT_PRINTING = {"as_json", "out", "images"}


def flags(command):
    names = {one.name for one in typer.main.get_command(app).commands[command].params}
    return {name.removeprefix("no_") for name in names}


@pytest.mark.parametrize(
    ("command", "function"), [("explain", api.aexplain), ("adapt", api.aadapt)]
)
def test_every_flag_is_a_keyword_or_a_setting_and_every_keyword_a_flag(command, function):
    keywords = set(inspect.signature(function).parameters)

    assert flags(command) - ABOUT_PRINTING <= keywords | set(AllSettings.model_fields)
    objects = {"image", "progress", "callbacks", "tools", "after", "settings"}
    assert keywords - flags(command) <= objects


def test_the_api_and_the_command_give_the_same_estimate(world):
    printed = world.adapt(
        "--dry-run", "--limit", 2, "--batch-size", 1, "--no-tool-guides", "--json"
    )
    options = {"epochs": 1, "group_size": 2, "limit": 2, "batch_size": 1, "tool_guides": False}
    learned = memeagent.adapt(
        world.data,
        "out",
        validation=world.validation,
        base_url=world.server.base_url,
        dry_run=True,
        **options,
    )

    assert learned.summary == printed.json and printed.json["examples"] == 2
    assert not world.server.requests and not Path("out").exists()


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("own", ["tooling.py", "guides/__init__.py", "tracebuilder.py"])
def test_a_users_module_that_hides_ours_is_named_in_one_line_and_never_run(own):
    Path(own).parent.mkdir(exist_ok=True)
    Path(own).write_text("print('ran')")
    ran = python("-m", "memeagent", "guides", "show")

    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1)
    assert f"{Path(own).parts[0]} hides" in ran.stderr
    assert "hides" in python("-c", "from memeagent import explain").stderr.splitlines()[-1]
    assert python("-P", "-m", "memeagent", "guides", "show").returncode == 0


def test_a_folder_of_guides_hides_nothing():
    Path("guides").mkdir()
    Path("guides", "shared.md").write_text("- Look twice.")

    assert "Look twice." in python("-m", "memeagent", "guides", "show", "guides").stdout
