"""The command line. Commands import what they need when they run, so that help starts quickly."""

import sys


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A pipe on Windows defaults to a code page that has no Chinese.
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(encoding="utf-8", errors="backslashreplace")
    from memeagent.cli.app import app

    app(prog_name="memeagent")
