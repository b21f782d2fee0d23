"""A program written against the release keeps working: its surface may only grow."""

import json
from pathlib import Path

import pytest

from tests.surface import surface

SURFACES = sorted(Path(__file__).with_name("surfaces").iterdir())
DECIDED_BY_EFFORT = ("/epochs/default", "/group_size/default")
"""Defaults that were changed on purpose. CHANGELOG.md has the upgrade step."""


@pytest.fixture(params=SURFACES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text("utf-8"))


def lost(then, now, where=""):
    if isinstance(then, dict) and isinstance(now, dict):
        return [
            gone for name in then for gone in lost(then[name], now.get(name), f"{where}/{name}")
        ]
    if isinstance(then, list) and isinstance(now, list):
        return [f"{where}/{item}" for item in then if item not in now]
    if where.endswith("/default") and then == "required":
        return []  # A caller who had to give it still may.
    if where.endswith(DECIDED_BY_EFFORT) and now == "None":
        return []
    return [] if then == now else [f"{where} was {then}, and is {now}"]


@pytest.fixture
def now():
    return json.loads(json.dumps(surface()))


def test_nothing_released_is_lost_or_changed(released, now):
    assert lost(released, now) == []


def test_no_function_requires_a_new_argument(released, now):
    for name, then in released["python"].items():
        for argument, form in now["python"][name].get("parameters", {}).items():
            was = then["parameters"].get(argument, {}).get("default")
            # `**settings` has no default, and needs none.
            assert form["default"] != "required" or was == "required" or argument == "settings"


def test_a_loss_is_noticed(released, now):
    now["commands"]["memeagent adapt"]["switches"].remove("--fresh")
    now["python"]["adapt"]["parameters"]["epochs"]["default"] = "4"

    assert len(lost(released, now)) == 2
