"""Bringing a run that an earlier release began up to today's format."""

import base64
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guides.run.folder import (
    EARLIER_HISTORY,
    EXAMPLES,
    FORMAT,
    HISTORY,
    MANIFEST_FORMAT,
    locked,
    read_manifest,
    write_manifest,
)
from guides.run.loop import digests
from memeagent.detection.policies import OWN_QUESTION
from memeagent.settings import DECIDING_SETTINGS, Settings
from tooling.vision.duplicates import fingerprint, same_picture
from tooling.vision.pictures import load_picture
from tracebuilder.runtime.files import read_versioned
from tracebuilder.traces import Example

START = "the starting guides"
"""The fact that holds the digests of the guides that a run began from, or else `PACKAGED`."""
PACKAGED = "the packaged ones"

_LEFT_OUT_OF_FORMAT_1: dict[str, Any] = {
    **{name: Settings.model_fields[name].default for name in DECIDING_SETTINGS},
    "builder": "the agent",
    "extra_body": None,
    "the tools": {},
}
_GROUP_SIZE_IN_FORMAT_1 = 8
_DESCRIPTION_IN_FORMAT_1 = ("The meme has ", "The meme is a single picture")
_QUESTION_IN_FORMAT_1 = "does this meme fall under the following policy?"
_PACKAGED_IN_FORMAT_1 = [
    ["a3c22b19d527486a", "55223196c1fe6bf6", "9d973302556f337f", "add8df7936dba3bc"],
    ["13711b99766f2f21", "55223196c1fe6bf6", "22f1d1059a03dc82", "7fe1682c80e7e8bb"],
]


def migrate_run(run: Path, facts: dict[str, Any], examples: Sequence[Example]) -> None:
    """Upgrade a run folder of format 1. `facts` and `examples` are those that resume it.

    The run keeps its journal, its finished epochs and its best guides, and goes on under today's
    loop. The manifest is written last, so a kill only means that this is done again.
    """
    if read_manifest(run).get("format", MANIFEST_FORMAT) == MANIFEST_FORMAT:
        return
    with locked(run):
        old = read_manifest(run)["facts"]
        if "the library" in old:  # The run is of the meme agent.
            old = _LEFT_OUT_OF_FORMAT_1 | old | _data_as_now(run, old, examples)
        if facts[START] == PACKAGED and [*old[START].values()] in _PACKAGED_IN_FORMAT_1:
            old[START] = PACKAGED
        if old.get("group_size") == _GROUP_SIZE_IN_FORMAT_1:  # It was the default, and has changed.
            del old["group_size"]
        if (run / HISTORY).exists():
            shutil.copyfile(run / HISTORY, run / EARLIER_HISTORY)
        write_manifest(run, old, profiles={})


def _data_as_now(run: Path, facts: dict[str, Any], now: Sequence[Example]) -> dict[str, Any]:
    """Return the digests that the stored data has when it is prepared as it is today.

    Format 1 kept the meme in words in some tasks, resized a large picture in another way, and had
    another question for a user's policy.
    """
    if not (run / EXAMPLES).exists():
        return {}
    examples = [Example(**row) for row in read_versioned(run / EXAMPLES, FORMAT)["examples"]]
    pictures = {example.id: example.task.content[0] for example in now}
    for id, content in ((example.id, example.task.content) for example in examples):
        if (today := pictures.get(id, content[0])) != content[0] and same_picture(
            *map(_fingerprint, (today, content[0]))
        ):
            content[0] = today
        if content[1]["text"].startswith(_DESCRIPTION_IN_FORMAT_1):
            del content[1]
        elif content[-1]["text"].startswith("The words in the meme:\n"):
            content[-1]["text"] = content[-1]["text"].partition("</data>\n")[2]
        content[-1]["text"] = content[-1]["text"].replace(_QUESTION_IN_FORMAT_1, OWN_QUESTION, 1)
    new = digests(examples)
    return {
        name: {id: new[id] for id in facts[name]} for name in ("the data", "the validation data")
    }


def _fingerprint(block: dict[str, Any]) -> bytes:
    return fingerprint(load_picture(base64.b64decode(block["image_url"]["url"].partition(",")[2])))
