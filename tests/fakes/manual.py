"""Following a page of the manual as a reader would: every command, in order, in one folder.

A `text` block after a step is what the step must print, where `…` stands for any text.
"""

import re
import shlex
import shutil
from pathlib import Path

from tests.fakes.commands import run

ROOT = Path(__file__).parents[2]
_STEP = re.compile(r"```(sh|python)\n(.*?)```(?:\s+```text\n(.*?)```)?", re.S)
_OURS = re.compile(r"(?:[A-Z_]+=\S* +)*(?:python -m )?memeagent (.*)")
_SETTING_UP = ("export ", "pip install ", "make ", "git clone ", "cd ")
"""What a test cannot run. It sets the environment itself, with its own servers' addresses."""


def follow(page, capsys, replace=None, run=run):
    """Run a page's steps. `replace` maps texts in them, such as addresses, to the test's own."""
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    steps, names = _STEP.findall((ROOT / page).read_text("utf-8")), {"__name__": "__main__"}
    assert steps
    for kind, code, shown in steps:
        for written, used in (replace or {}).items():
            code = code.replace(written, str(used))
        if kind == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        else:
            printed = "".join(_run(line, run) for line in code.replace("\\\n", " ").splitlines())
        parts = (r"\s+".join(map(re.escape, part.split())) for part in shown.split("…"))
        assert re.search(".*".join(parts), printed, re.S), f"{code}\nprinted:\n{printed}"


def _run(line, run):
    if not line.strip() or line.startswith(("#", *_SETTING_UP)):
        return ""
    ours = _OURS.fullmatch(line)
    assert ours, f"no test runs this line: {line}"
    ran = run(*shlex.split(ours[1], comments=True))
    return ran.err + ran.out
