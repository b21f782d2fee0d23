"""An ordinary agent for HotpotQA. It knows nothing of memeagent."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from threading import Lock
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import after_model
from langchain_core.language_models import BaseChatModel

PROMPT = "Answer the user's question. You can search a collection of Wikipedia paragraphs."
TURNS = 6


def searcher(paragraphs: Iterable[Mapping[str, Any]]) -> Callable[[str], str]:
    database, lock = sqlite3.connect(":memory:", check_same_thread=False), Lock()
    database.execute("CREATE VIRTUAL TABLE pages USING fts5(title, text, tokenize = porter)")
    database.executemany("INSERT INTO pages VALUES (:title, :text)", paragraphs)

    def search(query: str) -> str:
        """Find the three paragraphs that best match some keywords."""
        words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query)) or '""'
        sql = "SELECT * FROM pages WHERE pages MATCH ? ORDER BY bm25(pages, 5, 1) LIMIT 3"
        with lock:
            found = database.execute(sql, [words]).fetchall()
        return "\n".join(f"{title}: {text}" for title, text in found) or "Nothing was found."

    return search


@after_model(can_jump_to=["end"])
def _end_at_last_turn(state: Any, runtime: Any) -> dict[str, str] | None:
    """A small model can go on searching for ever."""
    turns = sum(message.type == "ai" for message in state["messages"])
    return {"jump_to": "end"} if turns >= TURNS else None


def make_agent(model: BaseChatModel, tools: list[Any], prompt: str) -> Any:
    return create_agent(model, tools, system_prompt=prompt, middleware=[_end_at_last_turn])
