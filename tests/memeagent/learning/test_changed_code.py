"""`learn` replays a caller's judge and agent only while their code and data are the same."""

import re
from functools import partial

import pytest

from memeagent.learning.code_digest import code_digest
from tests.memeagent.learning.test_own_agent import learn, plain_agent, scores, server

__all__ = ["server"]


@pytest.mark.slow
def test_a_changed_lambda_is_asked_again(server):
    assert scores(learn(server, plain_agent, judge=lambda q, a, r: r in a)) == (0, 1)
    assert scores(learn(server, plain_agent, judge=lambda q, a, r: r not in a)) == (1, 1)


@pytest.mark.slow
def test_a_changed_agent_is_run_again(server):
    assert scores(learn(server, lambda tools, prompt: lambda question: "No.")) == (0, 0)
    assert scores(learn(server, lambda tools, prompt: lambda question: "42")) == (1, 1)


@pytest.mark.slow
def test_the_same_judge_is_not_asked_again(server):
    asked, count = [], 0

    def judge(question, answer, reference):
        nonlocal count
        count += 1
        asked.append(question)
        return reference in answer

    learn(server, plain_agent, judge=judge)
    before = count
    learn(server, plain_agent, judge=judge)

    assert count == before > 0


def closing_over(word):
    return lambda q, a, r: word in a


def with_helper(word):
    helper = closing_over(word)
    return lambda q, a, r: helper(q, a, r)


def with_global(word):
    return eval("lambda q, a, r: all(w in a for w in WORDS)", {"WORDS": [word]})


class Judge:
    def __init__(self, word):
        self.pattern = re.compile(word)

    def __call__(self, question, answer, reference):
        return self.score(answer)

    def score(self, answer):
        return bool(self.pattern.search(answer))


@pytest.mark.parametrize(
    "make",
    [
        closing_over,
        with_helper,
        with_global,
        Judge,
        lambda word: Judge(word).score,
        lambda word: partial(Judge.score, word=word),
        lambda word: lambda q, a, r, word=word: word in a,
    ],
)
def test_the_digest_follows_what_a_judge_reads(make):
    assert code_digest(make("cat")) == code_digest(make("cat")) != code_digest(make("dog"))
