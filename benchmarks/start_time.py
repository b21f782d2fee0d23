"""How long light commands take to start, against importing the usual agent libraries."""

import os
import subprocess
import sys
import time
from statistics import median

ROUNDS = 9
COMMANDS = {
    "import langgraph.graph, openai": ["-c", "import langgraph.graph, openai"],
    "memeagent --help": ["-m", "memeagent", "--help"],
    "memeagent guides show": ["-m", "memeagent", "guides", "show"],
    "import memeagent": ["-c", "import memeagent"],
}


def seconds(arguments: list[str]) -> float:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    # The commands take turns, so that a busy moment hits all alike. Round one only fills caches.
    rounds = [[seconds(command) for command in COMMANDS.values()] for _ in range(1 + ROUNDS)]
    times = [median(column) for column in zip(*rounds[1:], strict=True)]
    print("| Command | Seconds | Share |\n|---|--:|--:|")
    for name, taken in zip(COMMANDS, times, strict=True):
        print(f"| `{name}` | {taken:.2f} | {taken / times[0]:.2f} |")


if __name__ == "__main__":
    main()
