import pytest

from benchmarks import leak_screen
from guides.run.leaks import KnownAnswers
from tracebuilder.traces import Example, Task

REFERENCES = [
    "Marlowe Quist is teased by Bill Oakenshaw at the White House for the 1987 kettle shortage.",
    "the meme argues that landlords quietly pocket every deposit",
    "表情包中孙悟空举着牌子，配文“猴赛雷啊”。",
]
KNOWN = KnownAnswers(
    [Example(task=Task(id="t", content=[]), reference=text) for text in REFERENCES],
    vocabulary="meme 表情包 配文",
)


@pytest.mark.parametrize(
    "rule",
    [
        "Search for MARLOWE QUIST.",
        "Think of quist's hat.",
        "Quistian jokes are dry.",
        "Look for Ｑｕｉｓｔ, or Qu\u200bíst.",
        "It is often bill.",
        "Mind the white house.",
        "Jokes about 1987 are common.",
        "A landlord quietly pocketing things is a theme.",
        "Monkeys are usually 孙悟空.",
        "遇到猴 赛 雷 啊时先搜索。",
    ],
)
def test_a_leak_is_found_however_it_is_spelled(rule):
    assert KNOWN.found_in(rule)


@pytest.mark.parametrize(
    "rule",
    [
        "Crop away white margins before searching.",
        "Say what the meme argues, and who is teased.",
        "先读表情包的配文，再看图片。",
    ],
)
def test_a_general_rule_passes_though_it_shares_words(rule):
    assert KNOWN.found_in(rule) is None


def test_the_screen_holds_on_real_references(data, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_TEST_DATA", str(data))
    caught, planted, passed = leak_screen.measure("adapt")

    assert planted.total() == 100
    assert min(caught.total(), passed) >= 95
