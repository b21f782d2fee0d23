"""The command line. Commands import what they need when they run, so that help starts quickly."""

import sys

from memeagent.packages import check_packages


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A pipe on Windows defaults to a code page that has no Chinese.
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        check_packages()
    except ImportError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    from memeagent.cli.app import app

    app(prog_name="memeagent")
