"""A model's Markdown as a tree of a few harmless elements, so that the page parses no markup."""

from collections.abc import Collection, Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from memeagent.serve.messages import Element

_PARSER = MarkdownIt("commonmark", {"html": False}).disable(["code", "reference"])
_TAGS = frozenset({"p", "strong", "em", "ul", "ol", "li", "blockquote"})


def render(text: str, links: Collection[str | None]) -> tuple[Element | str, ...]:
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
                yield Element(tag=node.tag, children=inside)
            else:
                yield from inside or ["\n" if node.type.endswith("break") else node.content]

    return tuple(nodes(SyntaxTreeNode(_PARSER.parse(text))))
