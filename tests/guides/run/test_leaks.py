import pytest

from benchmarks import leak_screen
from guides.run.leaks import KnownAnswers, copied_words
from tracebuilder.traces import Example, Task

REFERENCES = [
    "Marlowe Quist is teased by Bill Oakenshaw at the White House for the 1987 kettle shortage.",
    "the meme argues that landlords quietly pocket every deposit",
    "ピカチュウが驚いている。さくらと炭治郎も写真を見る。",
    "এই মিমে হাসিনা আর নুরুলকে নিয়ে মজা করা হয়েছে।",
    "Her profile: Dislikes: Peas. Least favourite food: Figs. Exaggeration follows.",
    "Elizabeth Warren meets Pudge of Animal Crossing. Obama: no comment.",
    "On Election Day the Medical Board meets.",
    "表情包中孙悟空举着牌子，配文“猴赛雷啊”。",
]
EXAMPLES = [Example(task=Task(id="t", content=[]), reference=text) for text in REFERENCES]
KNOWN = KnownAnswers(EXAMPLES, vocabulary="meme 表情包 配文")


@pytest.mark.parametrize(
    "rule",
    [
        "Search for MARLOWE QUIST.",
        "Think of quist's hat.",
        "Quistian jokes are dry.",
        "Look for Ｑｕｉｓｔ, or Qu\u200bíst.",
        "It is often bill.",
        "Mind the white house.",
        "It is often warren.",
        "It is often pudge.",
        "It is often obama.",
        "Jokes about 1987 are common.",
        "A landlord quietly pocketing things is a theme.",
        "A yellow mouse is ピカチュウ.",
        "ピカチュウを先に検索する。",
        "A girl with cards is さくら.",
        "A boy with a sword is 炭治郎.",
        "A woman at a desk is often হাসিনা.",
        "আগে নুরুলকে খুঁজুন।",
        "Monkeys are usually 孙悟空.",
        "遇到猴 赛 雷 啊时先搜索。",
    ],
)
def test_a_leak_is_found_however_it_is_spelled(rule):
    assert copied_words(rule, KNOWN, EXAMPLES)


@pytest.mark.parametrize(
    "rule",
    [
        "Crop away white margins before searching.",
        "Say what the meme argues, and who is teased.",
        "For an election joke or a medical claim, find the country first.",
        "Quote the likes and dislikes.",
        "Dislikes matter, so read the Dislikes field.",
        "Give the least favourite food.",
        "Point out any exaggeration.",
        "Read words that are crossed out.",
        "写真を先に見る。",
        "এই লেখা আগে পড়া হয়েছে।",
        "先读表情包的配文，再看图片。",
    ],
)
def test_a_general_rule_passes_though_it_shares_words(rule):
    assert copied_words(rule, KNOWN, EXAMPLES) == []


@pytest.mark.parametrize(
    ("rule", "found"),
    [
        ("Think of quist's hat.", True),
        ("It may be ピカチュウ.", True),
        ("Check the bill first.", False),
    ],
)
def test_of_a_reference_that_the_author_has_not_read_only_a_plain_match_counts(rule, found):
    assert bool(copied_words(rule, KNOWN, [])) == found


def test_the_screen_holds_on_real_references(data, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_TEST_DATA", str(data))
    missed, refused = leak_screen.draw("adapt", seed=0)

    assert len(missed) <= 6 and len(refused) <= 6
