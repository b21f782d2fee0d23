"""A model's Markdown as a tree of a few harmless elements, so that the page parses no markup."""

from collections.abc import Collection, Iterator
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.tree import SyntaxTreeNode

from memeagent.agent.answers import Explanation
from memeagent.serve.messages import Element, Explained, Tree

_TAGS = frozenset({"p", "strong", "em", "ul", "ol", "li", "blockquote"})


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Read a run of asterisks as emphasis, unless it is part of a word, a sum or an emoticon.

    CommonMark takes the asterisks out of `2*3*4` and the underscores out of `^_^ ^_^`, and leaves
    bold unread where Chinese punctuation touches it.
    """
    start = state.pos
    if state.src[start] != "*" or not emphasis.tokenize(state, silent):
        return False
    length = state.pos - start
    before, after = state.src[start - 1 : start] or " ", state.src[state.pos : state.pos + 1] or " "

    def is_in_word(character: str) -> bool:
        # Chinese and Japanese have no spaces, so there bold begins and ends between letters.
        return character.isalnum() and (length == 1 or east_asian_width(character) != "W")

    begins_text = after.isalnum() or after in "\"'“‘«《「" or (length > 1 and not after.isspace())
    for delimiter in state.delimiters[-length:]:
        delimiter.open = begins_text and not is_in_word(before) and before not in ")\\"
        delimiter.close = not before.isspace() and not (is_in_word(before) and is_in_word(after))
    return True


_PARSER = MarkdownIt("commonmark", {"html": False}).disable(["code", "reference", "escape"])
_PARSER.inline.ruler.at("emphasis", _emphasis)


def explained(answer: Explanation) -> Explained:
    """Return the event for an answer, with the Markdown in its texts parsed."""
    links = [source.url for source in answer.sources]
    lines = {
        "summary": [answer.summary],
        "entities": answer.entities,
        "unidentified": answer.unidentified,
    }
    return Explained(
        explanation=answer,
        rendered=tuple(render(text, links) for text in (answer.explanation, *answer.background)),
        rendered_lines={
            field: tuple(render(text, links, inline=True) for text in texts)
            for field, texts in lines.items()
        },
    )


def render(text: str, links: Collection[str | None], *, inline: bool = False) -> Tree:
    """Return Markdown as a tree of elements, in which only the URLs in `links` stay links.

    Any other link may have been planted by a meme or a search result.
    """

    def nodes(parent: SyntaxTreeNode) -> Iterator[Element | str]:
        for node in parent.children:
            inside = tuple(nodes(node))
            if node.type == "link" and (url := str(node.attrs["href"])) in links:
                yield Element(tag="a", children=inside, url=url)
            elif node.type in ("code_inline", "fence"):
                yield Element(tag="code", children=(node.content,))
            elif node.type == "heading":
                yield Element(tag="h3", children=inside)
            elif node.tag in _TAGS and not node.hidden:
                yield Element(tag=node.tag, children=inside, start=node.attrs.get("start"))
            else:
                yield from inside or ["\n" if node.type.endswith("break") else node.content]

    return tuple(
        nodes(SyntaxTreeNode(_PARSER.parseInline(text) if inline else _PARSER.parse(text)))
    )
