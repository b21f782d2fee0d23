"""Why each failure failed, what is built for it, and what the curator is then shown."""

import json
import re

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import memeagent
from guides.run.folder import read_history
from tests.fakes.learner import Pupil
from tests.fakes.models import MODEL, calls, error, fake_models
from tests.fakes.world import FACT, LESSON, RIGHT, WRONG, World, canary, fenced
from tests.memeagent.models.test_prompted_tools import action
from tests.memeagent.report.test_report import words_in

pytestmark = pytest.mark.slow

FOUND = "The crew is lost although a lighthouse stands for guidance, and nobody on board looks up."
"""A reference whose point is in the agent's own search result."""
NOTES = {
    "ferry": "The ferry is run by Quist.",
    "weather": "It may rain.",
    "owner": "That firm has its seat in Zorbia.",
}
REFERENCE = f"Quist, of Zorbia. Filed as {canary('ferry')}."


def rewrite_references(world, **references):
    rows = [json.loads(line) for line in world.data.read_text().splitlines()]
    rows = [row | {"reference": references.get(row["id"], row["reference"])} for row in rows]
    keys = ("id", "image", "text", "reference")
    world.data.write_text("\n".join(json.dumps({key: row[key] for key in keys}) for row in rows))


def test_code_finds_an_unused_quote_so_no_model_is_asked_and_nothing_is_built(world):
    rewrite_references(world, hard1=FOUND, hard2=FOUND)

    summary = world.adapt("--json").json

    assert summary["failures"] == {"not_found": 0, "not_used": 2, "not_available": 0}
    assert not {"Finding", "Needs", "plan", "Draft"} & {chat.kind for chat in world.server.chats}
    assert summary["traces_built"] == 0 and summary["edits_kept"] == 1
    assert FACT in fenced("The evidence", world.chats("Lesson")[0].text)


def test_code_does_not_call_evidence_unused_when_no_result_has_the_references_number(world):
    rewrite_references(world, hard1=FOUND, hard2=f"{FOUND} That was in 1922.")
    scripted = world.rollout
    world.rollout = lambda chat: {"explanation": "It is 1922."} if chat.results else scripted(chat)

    world.adapt("--no-tracebuilder")

    causes = {group.example: group.cause for group in world.history().groups if group.cause}
    assert (causes["hard1"], causes["hard2"]) == ("not used", "not found")


def test_only_quotes_that_a_result_has_are_taken_from_a_model_and_nothing_is_built(world):
    quotes = ["stands for guidance", "was built by pirates"]
    world.finding = lambda chat: {"reason": "It skimmed.", "quotes": quotes, "cause": "not used"}

    world.adapt()

    lesson = world.chats("Lesson")[0].text
    assert len(world.chats("Finding")) == 2 and not world.chats("Needs")
    assert fenced("The evidence", lesson) == quotes[0] and "pirates" not in lesson


def test_the_summary_the_terminal_and_the_page_count_the_causes(world):
    def draft(chat):
        return World.draft(world, chat) | ({"answer": WRONG} if world.meme(chat) == "hard2" else {})

    def rollout(chat):
        if "You have already made" in chat.text:
            return {"explanation": RIGHT}
        return World.rollout(world, chat)

    world.data = world.write("adapt", [f"hard{number}" for number in range(1, 6)])
    rewrite_references(world, hard3=FOUND, hard4=FOUND, hard5=FOUND)
    world.needs = lambda chat: {"entities": ["Marlowe Quist"], "story": [], "regions": []}
    world.draft, world.rollout = draft, rollout

    summary, said = world.adapt("--json").json, " ".join(world.adapt().out.split())

    assert summary["failures"] == {"not_found": 1, "not_used": 3, "not_available": 1}
    assert "not found in 1, not used in 3, not available in 1" in said
    page = words_in(world.folder / "learned.run" / "report.html")
    counts = dict(re.findall(r"Evidence (not \w+) (\d) [A-Z]", page))
    assert counts == {"not found": "1", "not used": "3", "not available": "1"}


class Ferry(Pupil):
    """The agent reads two notes, of which the first helps. The builder reads the one it missed."""

    def __init__(self, *, follows=True):
        call = ("notes", {"topic": "owner"})
        super().__init__(lambda chat: "Zorbia.", call, NOTES["owner"])
        self.follows = follows

    def next_topic(self, text):
        unread = (topic for topic in ("ferry", "weather") if NOTES[topic] not in text)
        return None if NOTES["owner"] in text else next(unread, None)

    def answer(self, text):
        return "Zorbia." if self.follows and NOTES["owner"] in text else "No idea."

    def rollout(self, chat):
        topic = self.next_topic(chat.text)
        return calls(("notes", {"topic": topic})) if topic else self.answer(chat.text)

    def finding(self, chat):
        return {"reason": "The seat of the firm was never read.", "cause": "not found"}

    def plan(self, chat):
        thought = f"The answer is filed as {canary('ferry')}."
        return "done" if NOTES["owner"] in chat.text else calls(self.call, thought=thought)

    def draft(self, chat):
        draft = super().draft(chat)
        return draft | {"claims": [draft["claims"][0] | {"observation": 2}]}


def notes(topic: str) -> str:
    """Read the notes."""
    return NOTES[topic]


def teach_own_agent(ferry):
    """Return the first group, the questions that the agent was asked, and the teachers' chats."""
    asked = []

    def agent(tools, prompt):
        def answer(text):
            asked.append(f"{prompt}\n{text}")
            while topic := ferry.next_topic(text):
                text += tools[0].invoke({"topic": topic})
            return ferry.answer(text)

        return answer

    group, chats = teach(ferry, agent=agent)
    return group, asked, chats


def teach(ferry, **options):
    rows = [{"question": f"Who runs ferry {n}?", "reference": REFERENCE} for n in range(2)]
    with fake_models(ferry) as server:
        learned = memeagent.learn(
            ChatOpenAI(model=MODEL, base_url=server.base_url, api_key="k", max_tokens=99),
            [notes],
            rows[:1],
            lambda question, answer, reference: ("Zorbia" in answer, "It names no place."),
            validation=rows[1:],
            out="out",
            epochs=1,
            **options,
        )
    return read_history(learned.run).groups[0], server.chats


def test_the_builder_sees_the_failure_and_goes_on_from_its_last_good_step():
    group, chats = teach(Ferry())

    plan = next(chat.text for chat in chats if chat.kind == "plan")
    told = fenced("and why it failed", plan).splitlines()
    assert told == ["No idea.", "It names no place.", "The seat of the firm was never read."]
    assert NOTES["ferry"] in plan and NOTES["weather"] not in plan
    assert "weather" in plan.partition("led nowhere")[2]
    told_of_them = [chat for chat in chats if "are the first observations" in chat.text]
    assert told_of_them and all("Observation 1" in chat.text for chat in told_of_them)
    route = [(step.round, step.arguments["topic"]) for step in group.build.trace.steps]
    assert group.build.accepted and route == [(1, "ferry"), (2, "owner")]


@pytest.mark.parametrize("follows", [True, False])
def test_a_callers_agent_answers_from_the_built_steps_without_the_reference(follows):
    group, asked, chats = teach_own_agent(Ferry(follows=follows))

    (told,) = [text for text in asked if NOTES["owner"] in text]
    assert NOTES["ferry"] in told and not any("zqv" in text for text in asked)
    assert (group.build.followed.total, group.diagnosis.also_not_used) == (follows, not follows)
    (lesson,) = [chat.text for chat in chats if "You are the curator" in chat.text]
    assert ("the agent passed, so the route is the lesson" in lesson) == follows
    assert ("the agent still failed" in lesson) != follows


@pytest.mark.parametrize("takes_turns", [True, False])
def test_a_graph_gets_the_built_steps_as_its_own_turns_unless_its_provider_refuses(takes_turns):
    def provider(chat):
        is_unsigned = any(NOTES["owner"] in result for result in chat.results)
        return error(400, "No signature") if is_unsigned and not takes_turns else ferry(chat)

    ferry = Ferry()
    with fake_models(provider) as server:
        model = ChatOpenAI(model=MODEL, base_url=server.base_url, api_key="k", max_tokens=99)
        group, _ = teach(
            ferry, agent=lambda tools, prompt: create_agent(model, tools, system_prompt=prompt)
        )

    last = [chat for chat in server.chats if NOTES["owner"] in chat.text][-1]
    assert last.results == ([NOTES["ferry"], NOTES["owner"]] if takes_turns else [])
    assert group.build.followed.total == 1 and len(group.build.followed.trace.steps) == 2
    assert not any("zqv" in json.dumps(chat.messages) for chat in server.chats)


def test_the_curator_reads_every_hit_of_a_result_that_has_one_on_each_line(monkeypatch):
    hits = "".join(f"\nHit {number}: {'calm ' * 90}" for number in range(3))
    monkeypatch.setitem(NOTES, "weather", f"It may rain.{hits}\nIt may snow.")

    _, chats = teach(Ferry())

    (lesson,) = [chat.text for chat in chats if "You are the curator" in chat.text]
    assert "Hit 2: calm" in lesson and "It may snow." in lesson


def test_a_built_trace_that_no_lesson_has_used_is_shown_again_with_the_next_batch(world):
    world.data = world.write("adapt", [f"hard{number}" for number in range(1, 7)])

    world.lesson = lambda chat: world.teach("Take a deep breath.")
    world.adapt("--batch-size", 3, "--effort", "heavy")

    first, second = (chat.text for chat in world.chats("Lesson"))
    assert "from an earlier batch" not in first
    assert second.count("from an earlier batch") == 3 and second.count("Built trace") == 6


@pytest.mark.parametrize("prompted", [False, True], ids=["native", "prompted"])
def test_the_meme_agent_answers_from_the_built_steps_without_the_reference(world, prompted):
    def agent(chat):
        if chat.kind == "probe":
            return "OK"
        answer = {"explanation": RIGHT if FACT in chat.text else WRONG}
        return action("final_answer", answer) if prompted else answer

    def plan(chat):
        thought = f"The reference says {canary(world.meme(chat))}, so look for that."
        search = ("text_search", {"query": "lighthouse"})
        return "done" if "Observation 1" in chat.text else calls(search, thought=thought)

    world.plan, world.data = plan, world.write("adapt", ["hard1"])
    without_tools = {"/props": {"chat_template_caps": {"supports_tools": False}}}
    llama = {"models": [{"id": "small", "owned_by": "llamacpp"}], "pages": without_tools}
    with fake_models(agent, **llama if prompted else {}) as small:
        teachers = [
            option
            for role in ("builder", "curator", "judge")
            for option in (f"--{role}-base-url", world.server.base_url, f"--{role}-model", role)
        ]
        world.adapt("--base-url", small.base_url, *teachers)

    (group,) = world.history().groups
    assert group.build.followed.total == 12 and not group.diagnosis.also_not_used
    assert sum(FACT in chat.text for chat in small.chats) == 1
    assert not any("zqv" in json.dumps(chat.messages) for chat in small.chats)


def test_the_curator_sees_where_the_failure_and_the_built_trace_part():
    _, chats = teach(Ferry())

    (lesson,) = [chat.text for chat in chats if "You are the curator" in chat.text]
    failed, built = fenced("Failed rollout", lesson), fenced("without the reference", lesson)
    assert NOTES["weather"] in failed and "No idea." in failed
    assert "up to number 1" in built and NOTES["owner"] in built and NOTES["ferry"] not in built
    assert fenced("The evidence", lesson) == NOTES["owner"]


def test_the_curator_sees_a_rollout_that_called_no_tool_beside_one_that_did_and_passed(world):
    def rollout(chat):
        if chat.results:
            return {"explanation": RIGHT}
        if world.meme(chat) == "hard1" and LESSON not in chat.system and not skipped:
            skipped.append(chat)
            return {"explanation": WRONG}
        return World.rollout(world, chat)

    skipped, world.rollout = [], rollout
    world.adapt()

    (lesson,) = [chat.text for chat in world.chats("Lesson")]
    assert "No tool was called" in fenced("Failed rollout", lesson)
    passed = fenced("Accepted rollout of the same agent", lesson)
    assert "text_search" in passed and FACT in passed and RIGHT in passed
    assert "## tools/text_search.md" in lesson and not world.chats("Needs")


def test_the_papers_loop_asks_for_no_diagnosis_lesson_or_race(world):
    summary = world.adapt("--preset", "paper", "--json").json

    kinds = {chat.kind for chat in world.server.chats}
    assert "Proposal" in kinds and not kinds & {"Finding", "Lesson", "Conflict", "Rewording"}
    assert summary["edits_kept"] == 1 and not any(summary["failures"].values())
    (epoch,) = world.history().epochs
    assert not epoch.raced and not any(edit.worth for edit in epoch.edits)
    assert not any(group.build and group.build.followed for group in epoch.groups)
