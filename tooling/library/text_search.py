"""Ranking passages by their keywords and their meaning together, and knowing when none fits."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import accumulate
from sqlite3 import Connection
from typing import NamedTuple

from tooling.embedders.base import Vectors
from tooling.hits import Hit, one_per_entity
from tooling.library import spaces, store
from tooling.library.spaces import Space
from tooling.library.spelling import folded
from tooling.library.store import Passage
from tooling.library.terms import query_terms, terms

CANDIDATES = 50
"""How many passages each of the two indexes proposes."""
MOST_SCORED = 20_000
"""How many passages the keyword index may score before a query's commonest words are left out."""

# A passage is relevant when any one of these is reached.
_CLOSE_COSINE = 0.5
_ENOUGH_COVERAGE = 0.5
_ENOUGH_NAMED = 0.25
_ENOUGH_SCORE = 0.9
_ENOUGH_SCORE_WITH_TWO_KEYWORDS = 0.5  # One shared word is often chance.

_NAME_WEIGHT = 0.5
_OPENING_BONUS = 0.08
# In a script that the encoder hardly knows, a cosine can break a tie but not make a match.
_UNKNOWN_SCRIPT_TRUST = 0.2
_USUAL_LENGTH = 60
_MAX_QUERY = 2000
_QUALIFIER = re.compile(r"(?<=.)[(（].*[)）]$")  # As in "Drake (musician)".


class Meaning(NamedTuple):
    """A query's vector, and the passages that the vector index finds nearest to it."""

    space: Space
    vector: Vectors
    nearest: list[int]
    knows_script: Callable[[str], bool]


class _Evidence(NamedTuple):
    """The measures of how well one passage fits a query."""

    cosine: float
    shared: int
    """How many of the query's keywords the passage holds."""
    coverage: float
    """The share of the query's keywords that the passage holds. Rare ones count more."""
    keywords: float
    """BM25, divided by what a passage of usual length with each keyword once would get."""
    named: float
    """1 when the query is the entry's title or an alias, and less when it only holds one."""

    @property
    def score(self) -> float:
        return self.cosine + self.keywords + _NAME_WEIGHT * self.named

    @property
    def relevant(self) -> bool:
        return (
            self.cosine >= _CLOSE_COSINE
            or self.coverage >= _ENOUGH_COVERAGE
            or self.named >= _ENOUGH_NAMED
            or self.score >= (_ENOUGH_SCORE_WITH_TWO_KEYWORDS if self.shared > 1 else _ENOUGH_SCORE)
        )


def search_passages(
    db: Connection, words: str, meaning: Meaning | None, limit: int, *, pictured: bool = False
) -> list[Hit]:
    """Return the best relevant passage of each entity, and of each entry that has no entity.

    With `pictured`, only entries that have a picture are searched.
    """
    found = weigh_passages(db, words, meaning, limit, pictured=pictured)
    scored = [
        # Between like passages of one entry, the first usually says what the entry is.
        (evidence.score + (_OPENING_BONUS if passage.opens else 0), passage)
        for passage, evidence in found
        if evidence.relevant
    ]
    hits = (
        Hit(
            id=one.id,
            title=one.title,
            text=one.text or store.opening(db, one.id),
            url=one.url,
            score=score,
            entity=one.entity,
        )
        for score, one in sorted(scored, key=lambda pair: -pair[0])
    )
    return one_per_entity(hits, limit)


def weigh_passages(
    db: Connection, words: str, meaning: Meaning | None, limit: int, *, pictured: bool = False
) -> list[tuple[Passage, _Evidence]]:
    """Return the passages that either index proposes, each with how well it fits the query."""
    # The keywords of format 1 are spelt as they were written.
    spelt = folded if db.execute("PRAGMA user_version").fetchone()[0] > 1 else str
    words = spelt(words[:_MAX_QUERY])
    query = "SELECT count(*) FROM keywords WHERE keywords MATCH ?"
    counts = {term: db.execute(query, [_quoted(term)]).fetchone()[0] for term in query_terms(words)}
    weights = _rarities(db, counts)
    rows = _keyword_candidates(db, counts, max(CANDIDATES, limit), pictured)
    passages = store.passages_at(db, {*rows, *(meaning.nearest if meaning else [])})
    passages = [passage for passage in passages if passage.has_picture or not pictured]
    cosines = _cosines(db, words, meaning, passages) if meaning else {}
    asked = set(terms(words))
    keywords = _keywords_at(db, [passage.row for passage in passages])
    weighed = []
    for passage in passages:
        names = map(spelt, [passage.title, *passage.aliases])
        named = max(_named(name, asked, weights) for name in names)
        by_keywords = _keyword_evidence(keywords[passage.row], weights)
        weighed.append((passage, _Evidence(cosines.get(passage.row, 0), *by_keywords, named)))
    return weighed


def _cosines(
    db: Connection, words: str, meaning: Meaning, passages: list[Passage]
) -> dict[int, float]:
    vectors = spaces.vectors_at(db, meaning.space, [passage.row for passage in passages])
    cosines = {row: max(float(vector @ meaning.vector), 0) for row, vector in vectors.items()}
    query_known = meaning.knows_script(words)
    for one in passages:
        if one.row in cosines and not (query_known and meaning.knows_script(one.text or one.title)):
            cosines[one.row] *= _UNKNOWN_SCRIPT_TRUST
    return cosines


def _quoted(term: str) -> str:
    """Return a term in quotes, inside which FTS5 reads no operator. No term holds a quote."""
    return f'"{term}"'


def _rarities(db: Connection, counts: Mapping[str, int]) -> dict[str, float]:
    """Each keyword's inverse document frequency, as a share of them all."""
    # In a library of a few notes, a word that one of them holds is not therefore common.
    total = db.execute("SELECT count(*) FROM passages").fetchone()[0] + 100
    rarities = {term: math.log(total / (count + 1)) for term, count in counts.items()}
    whole = sum(rarities.values())
    return {term: rarity / whole for term, rarity in rarities.items()}


def _expression(counts: Mapping[str, int]) -> str:
    """Return the FTS5 query that finds passages with any of the keywords.

    Scoring every passage that has a common word would take seconds in a large library. So common
    words are left out, and if all the words are common, a passage must have them all.
    """
    rarest = sorted((term for term in counts if counts[term]), key=counts.__getitem__)
    few = sum(total <= MOST_SCORED for total in accumulate(counts[term] for term in rarest))
    return " OR ".join(map(_quoted, rarest[:few])) or " AND ".join(map(_quoted, rarest))


def _keyword_candidates(
    db: Connection, counts: Mapping[str, int], k: int, pictured: bool
) -> list[int]:
    """Return the rows of the best passages by BM25, at most three from each entry."""
    if not (expression := _expression(counts)):
        return []
    has_picture = "WHERE EXISTS (SELECT 1 FROM pictures WHERE pictures.entry = passages.entry)"
    found = db.execute(
        f"""WITH matches AS MATERIALIZED (
            SELECT rowid AS row, bm25(keywords, 2, 1) AS cost FROM keywords WHERE keywords MATCH ?
        ), placed AS (
            SELECT row, cost, row_number() OVER (PARTITION BY entry ORDER BY cost) AS place
            FROM matches JOIN passages USING (row) {has_picture if pictured else ""}
        )
        SELECT row FROM placed WHERE place <= 3 ORDER BY cost LIMIT ?""",
        [expression, 3 * k],
    )
    return [row for (row,) in found]


def _keywords_at(db: Connection, rows: list[int]) -> dict[int, list[str]]:
    """Each passage's terms, with those of its entry's names twice."""
    found = db.execute(
        "SELECT value, names, body FROM json_each(?) CROSS JOIN keywords ON keywords.rowid = value",
        [store.as_json(rows)],
    )
    return {row: body.split() + 2 * names.split() for row, names, body in found}


def _keyword_evidence(words: list[str], weights: Mapping[str, float]) -> tuple[int, float, float]:
    damping = 1.2 * (0.7 + 0.3 * len(words) / _USUAL_LENGTH)
    held = [(weight, words.count(term)) for term, weight in weights.items() if term in words]
    return (
        len(held),
        sum(weight for weight, _ in held),
        sum(weight * 2.2 * count / (count + damping) for weight, count in held),
    )


@lru_cache(maxsize=20_000)
def _terms_of_name(name: str) -> frozenset[str]:
    return frozenset(terms(_QUALIFIER.sub("", name)))


def _named(name: str, asked: set[str], weights: Mapping[str, float]) -> float:
    named = _terms_of_name(name)
    if not named or not named <= asked:
        return 0.0
    if named == asked:
        return 1.0
    shares = [weights[term] for term in named if term in weights]
    # A name of several words is no accident, however long the caption around it.
    return max(sum(shares), _ENOUGH_NAMED if len(shares) > 1 else 0)
