import ast
import os
import re
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from memeagent import load_guides
from tests.fakes.commands import run
from tests.fakes.learner import Pupil
from tests.fakes.models import MODEL, calls, fake_models

pytestmark = pytest.mark.slow


EXAMPLES = Path(__file__).parents[1] / "examples"
MEME = EXAMPLES / "memes" / "trolley.png"
PRINCIPLE = load_guides().shared.rules[0][1]
SEARCH_RULE = load_guides().tools["text_search"].rules[0][1]


@pytest.fixture
def program(monkeypatch):
    @contextmanager
    def running(name, script, *arguments):
        with fake_models(script) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
            monkeypatch.setenv("OPENAI_API_KEY", "none")
            monkeypatch.setattr(sys, "argv", [name, MODEL, *map(str, arguments)])
            server.names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
            yield server

    return running


def test_a_langchain_agent_works_from_the_guides_under_its_own_tool_name(program, capsys):
    script = [calls(("look_up", {"keywords": "trolley lever"})), "It mocks phone anxiety."]

    with program("langchain_agent.py", script, MEME) as server:
        first, second = server.chats

    assert capsys.readouterr().out == "It mocks phone anxiety.\n"
    assert PRINCIPLE in first.system and len(first.pictures) == 1
    assert "look_up" in first.system and "text_search" not in first.system
    assert SEARCH_RULE in first.body["tools"][0]["function"]["description"]
    assert "thought experiment" in second.results[0]


def test_a_plain_openai_loop_works_from_the_exported_json(program, capsys):
    run("guides", "export", "--format", "json", "--out", "agent.json")
    asked = calls(("text_search", {"query": "trolley lever"}), ("crop", {"panel": 1}))

    with program(
        "openai_loop.py", [asked, "It mocks phone anxiety."], MEME, "agent.json"
    ) as server:
        first, second = server.chats

    assert capsys.readouterr().out == "It mocks phone anxiety.\n"
    assert PRINCIPLE in first.system and first.tools == ["text_search"]
    assert SEARCH_RULE in first.body["tools"][0]["function"]["description"]
    assert "thought experiment" in second.results[0] and "not valid" in second.results[1]


def test_the_plain_loop_imports_only_openai_and_the_standard_library():
    nodes = list(ast.walk(ast.parse((EXAMPLES / "openai_loop.py").read_text(encoding="utf-8"))))
    modules = {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    modules |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}

    assert modules - sys.stdlib_module_names == {"openai"}


NEW_QUESTIONS = {
    "take in all?": ("sum", "true"),
    "the dearest sale": ("max", "true"),
    "north and west spend": ("sum", "customer != 'south'"),
    "anything but desks": ("sum", "item != 'desk'"),
}


def solve(chat):
    if asked := [query for words, query in NEW_QUESTIONS.items() if words in chat.text]:
        measure, condition = asked[0]
    else:
        subject = re.search(r"customer (\w+) spend|take for (\w+)s\?", chat.text)
        measure, condition = "sum", f"'{subject[1] or subject[2]}' IN (customer, item)"
    sql = f"SELECT {measure}(price) / 100 FROM orders WHERE state != 9 AND {condition}"
    with closing(sqlite3.connect("example-shop.sqlite")) as database:
        return f"It was {database.execute(sql).fetchone()[0]}."


@pytest.fixture(params=[False, True], ids=["shared guide", "tool guide"])
def pupil(request):
    call = ("query", {"sql": "SELECT * FROM notes"})
    return Pupil(solve, call, "Prices are in cents.", for_tool=request.param)


def test_guides_are_learned_for_questions_over_sqlite(program, pupil, capsys):
    with program("learn_sqlite.py", pupil) as server:
        results = {result for chat in server.chats for result in chat.results}

    assert "On 4 new questions: 0.0 before, 1.0 after." in capsys.readouterr().out
    assert all("State 9 means cancelled." in result for result in results)
    learned = load_guides("example-shop-guides")
    guide = learned.tools["query"] if pupil.for_tool else learned.shared
    assert guide.rules == [("Planning" if pupil.for_tool else "Principles", pupil.rule)]
    assert "CREATE TABLE orders" in server.names["schema"]()
    for sql in ("DELETE FROM orders", "ATTACH 'other.sqlite' AS other"):
        with pytest.raises(sqlite3.OperationalError):
            server.names["query"](sql)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with the wheel installed in it."""
    folder = tmp_path_factory.mktemp("wheel")
    options = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--no-compile")
    pip = (sys.executable, "-m", "pip", "install", *options)
    subprocess.run([*pip, "--target", folder, EXAMPLES.parent], check=True)
    return folder


@pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai"])
def test_an_agent_of_each_framework_is_taught_by_the_installed_wheel(installed, pupil, framework):
    program = (
        "import runpy, sys, memeagent; print(memeagent.__file__); "
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    with fake_models(pupil) as server:
        variables = {"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": "none"}
        variables["PYTHONPATH"] = os.pathsep.join(map(str, [installed, EXAMPLES]))
        ran = subprocess.run(
            [sys.executable, "-c", program, EXAMPLES / f"teach_{framework}.py", MODEL],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )

    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith(str(installed))
    assert "On 4 new questions: 0.0 before, 1.0 after." in ran.stdout
    assert ran.stdout.endswith("It was 65.\n")
    last = server.chats[-1]
    described = last.body["tools"][1]["function"]["description"]
    assert pupil.rule in (described if pupil.for_tool else last.system)
