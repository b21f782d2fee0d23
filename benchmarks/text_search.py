"""Text search: does a meme's caption find what its annotators wrote about it?

In English the entries are the background statements of `memeintent`, and in Chinese the
explanations of `punmemecn`. Each half of the hybrid search is also run alone, without a cut-off.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks import data
from tooling.embedders import sentence_encoder
from tooling.library import Library, add_sources, spaces, store
from tooling.library.index import Index
from tooling.library.rows import as_text
from tooling.library.text_search import Meaning, weigh_passages

SETS = {"English": ("memeintent", "background"), "Chinese": ("punmemecn", "reference")}


def pairs(language: str, split: str) -> list[dict[str, str]]:
    name, field = SETS[language]
    rows = [row for row in data.rows(f"{name}/{split}") if row[field] and row["text"].strip()]
    # A title would be a second, unlabelled way in, so every entry has the same empty one.
    return [
        {"id": str(row["id"]), "title": "-", "text": row[field], "caption": row["text"]}
        for row in rows
    ]


def rankings(library: Library, index: Index, words: str) -> dict[str, list[str]]:
    vector = sentence_encoder().embed([words])
    with library.database.reading() as db:
        space = spaces.find_space(db, "passages")
        assert space is not None
        near = dict(index.nearest(space, vector, 50)[0])
        by_vector = sorted(store.passages_at(db, near), key=lambda one: -near[one.row])
        by_keyword = sorted(weigh_passages(db, words, None, 5), key=lambda pair: -pair[1].keywords)
        meaning = Meaning(space, vector[0], list(near), sentence_encoder().knows_script)
        by_both = sorted(weigh_passages(db, words, meaning, 5), key=lambda pair: -pair[1].score)
    return {
        "keywords": list(dict.fromkeys(passage.id for passage, _ in by_keyword)),
        "vectors": list(dict.fromkeys(passage.id for passage in by_vector)),
        "hybrid": list(dict.fromkeys(passage.id for passage, _ in by_both)),
        "hybrid, relevant only": [hit.id for hit in library.search_text(words)],
    }


def measure(language: str, split: str, folder: Path) -> None:
    rows = pairs(language, split)
    table = folder / "entries.jsonl"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    with Library(folder, create=True) as library:
        add_sources(library, [str(table)])
        # Two memes can share their background word for word, and then share an entry.
        texts = {entry.id: entry.text for entry in library.entries()}
        index = Index(library.database, "passages")
        found = [rankings(library, index, row["caption"]) for row in rows]
        (other,) = set(SETS) - {language}
        strangers = [row["caption"] for row in pairs(other, "validation")]
        answered = mean(bool(library.search_text(words)) for words in strangers)
    print(f"{language}: {len(rows)} captions, {len(texts)} entries")
    wanted = [as_text(row["text"]) for row in rows]
    for method in found[0]:
        recalls = [
            mean(
                text in [texts[id] for id in one[method][:k]]
                for text, one in zip(wanted, found, strict=True)
            )
            for k in (1, 5)
        ]
        print(f"  {method:22} recall@1 {recalls[0]:.2f}  recall@5 {recalls[1]:.2f}")
    print(f"  {answered:.2f} of {len(strangers)} unrelated {other} captions get any hit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test", choices=["adapt", "validation", "test"])
    split = parser.parse_args().split
    for language in SETS:
        with tempfile.TemporaryDirectory() as folder:
            measure(language, split, Path(folder))


if __name__ == "__main__":
    main()
