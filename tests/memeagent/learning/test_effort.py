"""How much a run spends, and when it stops by itself."""

import itertools

import pytest
from langchain_openai import ChatOpenAI

import memeagent
from guides.run.effort import EFFORTS
from guides.run.folder import read_history
from tests.fakes.commands import run
from tests.fakes.learner import Pupil
from tests.fakes.models import MODEL, fake_models
from tests.fakes.world import World
from tests.memeagent.learning.test_own_agent import NOTE, conversation, notes

pytestmark = pytest.mark.slow

VERBS = ("Check", "Weigh", "Compare", "Doubt", "Count", "List", "Sort", "Test", "Mark", "Trace")
THINGS = ("units", "dates", "totals", "labels", "signs", "ranges", "sources", "limits")
RULES = [f"{verb} the {thing}." for verb, thing in itertools.product(VERBS, THINGS)]


def teach(*, gains=True, examples=100, useless=(), **options):
    """Teach an agent that never passes, and that with `gains` does better with every rule.

    The rules in `useless` are offered first, and gain nothing.
    Return the history, and the questions of its rollouts outside validation.
    """
    asked, rules = [], itertools.chain(useless, RULES)

    def agent(tools, prompt):
        def answer(question):
            asked.append(question)
            tools[0].invoke({"topic": "unit"})
            return str(0.01 * sum(rule in prompt for rule in RULES) * gains)

        return answer

    teacher = Pupil(lambda chat: "1", ("notes", {"topic": "unit"}), NOTE)
    teacher.lesson = lambda chat: World.teach(*itertools.islice(rules, 4))
    with fake_models(teacher) as server:
        learned = memeagent.learn(
            ChatOpenAI(model=MODEL, base_url=server.base_url, api_key="k", max_tokens=99),
            [notes],
            [{"question": f"Price {n}?", "reference": "42"} for n in range(examples)],
            lambda question, answer, reference: float(answer),
            agent=agent,
            validation=[{"question": "Held?", "reference": "42"}],
            out="out",
            **options,
        )
    return read_history(learned.run), [question for question in asked if question != "Held?"]


@pytest.mark.parametrize("useless", [(), ("Breathe deeply.",) * 4], ids=["wins", "a loss first"])
@pytest.mark.parametrize("effort", EFFORTS)
def test_each_effort_stays_within_its_rollouts_on_a_hundred_examples(effort, useless):
    history, asked = teach(effort=effort, useless=useless)

    most = EFFORTS[effort].rollouts
    assert most / 2 < len(asked) <= sum(epoch.spent for epoch in history.epochs) <= most
    assert history.ended == f"The effort, {effort}, was spent." and history.stopped is None
    assert history.summary()["edits_kept"] > 0


@pytest.mark.parametrize("size", [4, 6])
def test_the_effort_holds_for_larger_groups(size):
    history, asked = teach(group_size=size, tracebuilder=False)

    assert len(asked) <= EFFORTS["medium"].rollouts and "was spent" in history.ended


def test_the_default_is_estimated_at_under_five_million_tokens(world):
    world.data = world.write("adapt", [f"hard{number}" for number in range(100)])
    held = world.write("validation", [f"easy{number}" for number in range(40)])

    command = ("adapt", world.data, "--validation", held, "--base-url", world.server.base_url)

    estimate = run(*command, "--out", "learned", "--dry-run", "--json").json

    total = estimate["likely"]["total"]
    assert (estimate["examples"], estimate["validation"]) == (100, 40)
    assert total["prompt_tokens"] + total["completion_tokens"] < 5_000_000


def test_a_run_ends_when_it_has_ceased_to_gain():
    history, _ = teach(gains=False, effort="heavy", tracebuilder=False)

    assert history.ended == "It had ceased to gain: 5 lessons in a row were not kept."
    assert len(history.groups) == 50 and {edit.fate for edit in history.edits} == {"race"}


def test_epochs_that_are_asked_for_are_not_cut_short_by_the_effort():
    history, asked = teach(examples=30, effort="light", epochs=2, tracebuilder=False)

    assert [len(epoch.groups) for epoch in history.epochs] == [30, 30]
    assert len(asked) > EFFORTS["light"].rollouts and history.ended is None


def test_every_log_is_read_though_the_effort_is_spent_on_the_examples_beside_them():
    logs = [conversation(1000 + n, score=0) | {"id": f"log{n}"} for n in range(20)]

    history, asked = teach(examples=60, logs=logs, effort="light", tracebuilder=False)

    assert {log["id"] for log in logs} <= {group.example for group in history.groups}
    assert len(asked) <= EFFORTS["light"].rollouts and "was spent" in history.ended


def test_one_stubborn_example_gets_one_lesson():
    history, _ = teach(gains=False, examples=1)

    assert len(history.epochs) == 1 and "Only one example still fails" in history.ended
