"""The checks that code makes on a built trace, and the proxies for keyless users."""

import pytest

from memeagent.evaluation.judges import similarity
from tracebuilder.traces import Claim, Example, Step, Task, Trace
from tracebuilder.verifier import citation_faults
from tracebuilder.words import rouge_l, unseen_names

STEPS = (
    Step(round=1, tool="search", arguments={}, result="Kermit is a frog—he sips tea. 青蛙在喝茶。"),
    Step(round=1, tool="search", arguments={}, result="Error: Kermit is down", failed=True),
)
TASK = Task(id="t", content=[], words="BUT THAT'S NONE OF MY BUSINESS")


def trace(answer="It is a frog.", **claim):
    fields = {"text": "Kermit is a frog.", "kind": "outside", "observation": 1} | claim
    return Trace(steps=STEPS, answer=answer, claims=(Claim(**fields),))


@pytest.mark.parametrize("quote", ["Kermit is a frog", "KERMIT  is a frog - he sips", "青蛙在喝茶"])
def test_a_quote_may_differ_in_case_spacing_and_punctuation(quote):
    assert citation_faults(trace(quote=quote)) == []


@pytest.mark.parametrize(("quote", "faults"), [("Bo", 0), ("frog", 1), ("", 1)])
def test_a_whole_title_is_a_quote_however_short(quote, faults):
    hits = [{"id": "b", "title": "Bo (frog)"}, {"id": "untitled"}]
    step = Step(round=1, tool="search", arguments={}, result="[b] Bo (frog)", data={"hits": hits})

    assert len(citation_faults(trace(quote=quote).model_copy(update={"steps": (step,)}))) == faults


@pytest.mark.parametrize(
    ("claim", "fault"),
    [
        ({"quote": "Kermit is a toad"}, "not in observation 1"),
        ({"quote": "Kermit ... sips tea"}, "not in observation 1"),
        ({"quote": "is a"}, "too short"),
        ({"quote": "…………"}, "too short"),
        ({"quote": "Kermit is down", "observation": 2}, "an error"),
        ({"quote": "Kermit is a frog", "observation": 3}, "no executed observation"),
        ({"quote": "Kermit is a frog", "observation": -2}, "no executed observation"),
        ({"quote": "Kermit is a frog", "observation": None}, "no executed observation"),
        ({"kind": "visible", "observation": 9}, "no executed observation"),
        ({"kind": "interpretation"}, "No factual claim"),
    ],
)
def test_a_faulty_citation_is_named(claim, fault):
    (found,) = citation_faults(trace(**claim))

    assert fault in found


@pytest.mark.parametrize(
    ("query", "seen", "names"),
    [
        ("kermit's tea", "", ["Kermit"]),
        ("kermit tea", "A KERMIT meme", []),
        ("green frog drinking tea", "", []),
        ("孙悟空 表情包", "", ["孙悟空"]),
        ("孙悟空 表情包", "我是孙悟空", []),
    ],
)
def test_a_name_from_the_reference_is_a_guess_until_it_has_been_seen(query, seen, names):
    reference = "The frog drinking tea is Kermit. 图中的猴子是孙悟空。"

    assert unseen_names(query, reference, [seen]) == names


def test_rouge_l_is_the_f_measure_of_the_longest_common_subsequence():
    assert rouge_l("abcd", "axcy") == 0.5
    assert rouge_l("abc", "cba") == pytest.approx(1 / 3)
    assert rouge_l("", "a") == 0


@pytest.mark.models
async def test_the_proxy_judge_passes_a_paraphrase_and_fails_an_echo_or_a_platitude():
    example = Example(task=TASK, reference="The meme mocks people who gossip about neighbours.")

    async def total(answer):
        return (await similarity.SimilarityJudge()(example, answer)).total

    assert await total("It makes fun of those who spread rumours about the people next door.") >= 10
    assert await total("这张图讽刺那些爱说邻居闲话的人。") >= 10
    assert await total("The meme says: but that's none of my business.") < 5
    assert await total("The meme is making fun of people.") < 5


@pytest.mark.models
async def test_the_proxy_verifier_wants_a_fitting_quote_and_no_name_from_nowhere():
    assert await similarity.verify(TASK, trace(quote="Kermit is a frog")) == []
    assert "does not say" in (await similarity.verify(TASK, trace(quote="he sips tea")))[0]
    invented = trace("It is by Jim Henson.", quote="Kermit is a frog")
    assert "Henson" in "".join(await similarity.verify(TASK, invented))
