"""An ordinary agent for HotpotQA, and its scores. It knows nothing of memeagent."""

import re
import sqlite3
import string
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from threading import Lock
from typing import Any

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

PROMPT = "Answer the user's question. You can search a collection of Wikipedia paragraphs."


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


def chat(model: str) -> ChatOpenAI:
    return ChatOpenAI(model=model, max_tokens=2000, timeout=3600, use_responses_api=False)


def make_agent(model: str, tools: list[Any], prompt: str) -> Any:
    return create_agent(chat(model), tools, system_prompt=prompt)


def _words(text: str) -> list[str]:
    """Return a text's words as HotpotQA compares them: without case, punctuation or articles."""
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return [word for word in bare.split() if word not in ("a", "an", "the")]


def exact_match(answer: str, reference: str) -> float:
    return float(_words(answer) == _words(reference))


def f1(answer: str, reference: str) -> float:
    ours, right = _words(answer), _words(reference)
    if any(words in (["yes"], ["no"]) for words in (ours, right)):
        return exact_match(answer, reference)
    return 2 * (Counter(ours) & Counter(right)).total() / (len(ours) + len(right) or 1)
