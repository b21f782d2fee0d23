"""Learning guides for an agent that answers questions from a SQLite file. No meme is involved.

The shop has two traps that its schema does not show, and that the agent has to learn: prices are
in cents, and cancelled orders stay in the table.

    pip install langchain-openai
    export OPENAI_BASE_URL=http://localhost:8000/v1 OPENAI_API_KEY=none
    python examples/learn_sqlite.py MODEL
"""

import re
import sqlite3
import sys
from contextlib import closing

from langchain_openai import ChatOpenAI

import memeagent

DATABASE = "example-shop.sqlite"
SHOP = """
CREATE TABLE IF NOT EXISTS orders (id PRIMARY KEY, customer, item, price, state);
CREATE TABLE IF NOT EXISTS notes (note PRIMARY KEY);
INSERT OR IGNORE INTO orders VALUES
    (1, 'north', 'lamp', 2500, 1), (2, 'north', 'desk', 12000, 9), (3, 'north', 'rug', 4000, 1),
    (4, 'south', 'lamp', 2500, 9), (5, 'south', 'desk', 11000, 1), (6, 'south', 'rug', 4500, 1),
    (7, 'west', 'lamp', 3000, 1), (8, 'west', 'rug', 5000, 9), (9, 'west', 'desk', 9000, 1);
INSERT OR IGNORE INTO notes VALUES ('Prices are in cents.'), ('State 9 means cancelled.');
"""
PROMPT = "Answer questions about the shop from its database. End with the number."
EXAMPLES = [
    {"question": "How many dollars did the customer north spend?", "reference": "65"},
    {"question": "How many dollars did the customer south spend?", "reference": "155"},
    {"question": "How many dollars did the customer west spend?", "reference": "120"},
    {"question": "How many dollars did we take for lamps?", "reference": "55"},
    {"question": "How many dollars did we take for desks?", "reference": "200"},
    {"question": "How many dollars did we take for rugs?", "reference": "85"},
]
TEST = [
    {"question": "How many dollars did we take in all?", "reference": "340"},
    {"question": "How many dollars did the dearest sale bring?", "reference": "110"},
    {"question": "How many dollars did north and west spend together?", "reference": "185"},
    {"question": "How many dollars did we take for anything but desks?", "reference": "140"},
]


def schema() -> str:
    """List the tables and their columns."""
    return query("SELECT sql FROM sqlite_master WHERE type = 'table'")


def query(sql: str) -> str:
    """Run one SELECT statement and return up to 20 rows."""
    # Calls run side by side, so each has its own connection. A model writes the SQL, so the
    # connection can neither change this file nor open another.
    with closing(sqlite3.connect(f"file:{DATABASE}?mode=ro", uri=True)) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        return "\n".join(map(str, database.execute(sql).fetchmany(20))) or "No rows."


def judge(question: str, answer: str, reference: str) -> tuple[float, str]:
    numbers = re.findall(r"\d+(?:\.\d+)?", answer.replace(",", ""))
    right = bool(numbers) and float(numbers[-1]) == float(reference)
    return (1, "Right.") if right else (0, f"The right amount is {reference}.")


def create_shop() -> None:
    with closing(sqlite3.connect(DATABASE)) as database:
        database.executescript(SHOP)


def main(model: str) -> None:
    create_shop()
    learned = memeagent.learn(
        ChatOpenAI(model=model, temperature=0.7, max_tokens=2000, use_responses_api=False),
        [schema, query],
        EXAMPLES,
        judge,
        test=TEST,
        prompt=PROMPT,
        out="example-shop-guides",
        epochs=2,
        group_size=2,
        max_calls=300,
    )
    scores = learned.summary["test"]
    print(f"On {scores['n']} new questions: {scores['before']} before, {scores['after']} after.\n")
    print(learned.guides.prompt())


if __name__ == "__main__":
    main(*sys.argv[1:])
