"""A model's Markdown is rendered, or left as it was written."""

import pytest

markdown = pytest.importorskip("memeagent.serve.markdown")


def marked(nodes):
    return "".join(
        node if isinstance(node, str) else f"<{node.tag}>{marked(node.children)}</>"
        for node in nodes
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("**这是什么：**一个梗", "<strong>这是什么：</>一个梗"),
        ("出自**《三体》**的**台词**啊", "出自<strong>《三体》</>的<strong>台词</>啊"),
        ("**「重要」**です", "<strong>「重要」</>です"),
        ("**밈(meme)**은", "<strong>밈(meme)</>은"),
        ("**Point:**it is *very* **bad**.", "<strong>Point:</>it is <em>very</> <strong>bad</>."),
        ("**a** (**b**), ***c***", "<strong>a</> (<strong>b</>), <em><strong>c</></>"),
        ("From *Up!*, `a*b*c`", "From <em>Up!</>, <code>a*b*c</>"),
    ],
)
def test_emphasis_is_rendered_in_any_script(text, shown):
    assert marked(markdown.render(text, [], inline=True)) == shown


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4",
        "2**3**4 and 2 * 3 * 4",
        "(1+2)*3*(4+5)",
        "长*宽*高",
        "f**k this s**t, f*** and s***",
        "5*, 4* and 3* cards",
        r"^_^ and >_< and ¯\_(ツ)_/¯ and (*^_^*)",
        "__init__",
    ],
)
def test_sums_emoticons_and_masked_words_keep_every_character(text):
    assert marked(markdown.render(text, [])) == f"<p>{text}</>"


def test_a_list_keeps_its_first_number():
    (numbered,) = markdown.render("1984. That is the year.", [])

    assert numbered.start == 1984
