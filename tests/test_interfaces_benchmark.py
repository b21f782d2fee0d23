"""The table of features against interfaces, on the one feature that takes no time."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_it_runs_the_other_checkout_and_resumes_until_that_changes(tmp_path):
    other, witness = tmp_path / "other", tmp_path / "ran.txt"
    for package in ("memeagent", "guides", "tracebuilder", "tooling"):
        (other / package).mkdir(parents=True)
    (other / "memeagent" / "__init__.py").touch()
    program = other / "memeagent" / "__main__.py"
    program.write_text(f"open({str(witness)!r}, 'w').close()")

    def benchmark():
        options = ["--against", other, "--out", tmp_path / "out"]
        return subprocess.run(
            [sys.executable, "-m", "benchmarks.interfaces", "guides", *options],
            cwd=ROOT,
            env=os.environ | {"MEMEAGENT_TEST_DATA": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    table = benchmark().stdout
    assert "| Command line | Python | HTTP | MCP |" in table and table.count("×") == 1
    witness.unlink()
    assert benchmark().stdout == table and not witness.exists()

    program.write_text("raise SystemExit('It is broken.')")
    failed = benchmark()
    assert failed.returncode and "It is broken." in failed.stderr and not failed.stdout
