"""A library, and everything that can be asked of it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Self

from PIL import Image

from tooling import embedders
from tooling.accounts import Accounts
from tooling.embedders import DEFAULT_EMBEDDER, family_of, full_name
from tooling.embedders.base import PictureEmbedder, Vectors, WordEmbedder
from tooling.hits import Hit, one_per_entity
from tooling.library import entities, excerpts, likeness, spaces, store
from tooling.library.database import Database
from tooling.library.entries import Entry, storable
from tooling.library.filling import Filler
from tooling.library.index import Index
from tooling.library.lookalikes import Lookalike, find_lookalikes, rough_lookalikes
from tooling.library.passages import Passages, check_encoder
from tooling.library.spaces import Space
from tooling.vision.copies import Match, find_copies
from tooling.vision.pictures import reduce
from tracebuilder.runtime.errors import ModelUnavailable, SetupError

log = logging.getLogger(__name__)

_MATCHES = 40


class Library:
    """Entries in a folder's SQLite file. Safe to use from several threads and processes.

    `embedder` defaults to the one the library has recorded. Naming another makes picture
    queries and additions fail until `reembed` has run.
    """

    def __init__(
        self,
        folder: Path | str,
        *,
        create: bool = False,
        embedder: str | None = None,
        accounts: Accounts | None = None,
        upload_images: bool = False,
    ) -> None:
        self._wanted = full_name(embedder) if embedder else None
        self._embedder_named = partial(
            embedders.picture_embedder, accounts=accounts, upload_images=upload_images
        )
        self._upload = upload_images
        self.folder = Path(folder).expanduser()
        self.database = Database(self.folder, create=create)
        self._picture_index = Index(self.database, "pictures")
        self._figure_index = Index(self.database, "figures")
        self._passages = Passages(self.database, self._notice)
        self._notices: set[str] = set()
        self._copies_only = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def __len__(self) -> int:
        with self.database.reading() as db:
            return int(db.execute("SELECT count(*) FROM entries").fetchone()[0])

    def __bool__(self) -> bool:
        # Otherwise `if library:` would take an empty library for none.
        return True

    @property
    def revision(self) -> str:
        """A token that changes whenever the content does."""
        return self.database.revision

    @property
    def embedder(self) -> str | None:
        """The name of the picture embedder that the library has recorded."""
        with self.database.reading() as db:
            space = spaces.find_space(db, "pictures")
        return space.embedder if space else None

    @property
    def is_hosted(self) -> bool:
        """Whether the picture embedder is a hosted one, beside which no local one is run."""
        return bool(family_of(self.embedder or DEFAULT_EMBEDDER).default_url)

    @property
    def has_pictures(self) -> bool:
        """Whether a search by picture can run. If stored pictures cannot be used, says why."""
        try:
            return self._picture_search() is not None
        except SetupError as error:
            self._notice(f"The library's pictures are not searched. {error}")
            return False

    def picture_model(self) -> PictureEmbedder | None:
        """Return the recorded embedder, if it can run here, whether or not there are pictures."""
        try:
            return self._embedder_named(name) if (name := self.embedder) else None
        except SetupError:
            return None

    def entries(self) -> Iterator[Entry]:
        """Yield every entry, oldest first. No lock is held between two of them."""
        last = 0
        while True:
            with self.database.reading() as db:
                page = store.entries_after(db, last, 500)
            if not page:
                return
            yield from page.values()
            last = max(page)

    def picture(self, id: str) -> Image.Image | None:
        """Return an entry's picture, with a long side of at most 512."""
        query = "SELECT jpeg FROM pictures JOIN entries ON entries.row = entry WHERE id = ?"
        with self.database.reading() as db:
            found = db.execute(query, [storable(id)]).fetchone()
        return store.decode(found[0]) if found else None

    def in_full(self, id: str) -> Hit | None:
        """Return an entry with all its text, and all else that is written of its entity."""
        with self.database.reading() as db:
            hit = self._hit(storable(id), 0)
            return hit and hit.model_copy(update={"text": store.full_text(db, hit.id)})

    def excerpt(self, id: str, words: str, limit: int) -> str:
        """Return the start of a long entry, and its passages that are nearest to the words."""
        return self._passages.excerpt(storable(id), words, limit)

    def summary(self) -> str:
        """Return what it holds, in a few words."""
        with self.database.reading() as db:
            return excerpts.summary(db)

    def search_text(self, words: str, limit: int = 5) -> list[Hit]:
        """Return the relevant entries, each with its best passage. There may be none."""
        return self._passages.search(words, limit)

    def search_pictures_by_words(self, words: str, limit: int = 5) -> list[Hit]:
        """Return entries with pictures, found by their text and, where possible, their looks."""
        by_text = self._passages.search(words, limit, pictured=True)
        search = self._picture_search() if words.strip() and self.has_pictures else None
        if search is None or not isinstance(search[1], WordEmbedder):
            return by_text
        (near,) = self.nearest_entries(search[0], search[1].embed_words([storable(words)]), limit)
        by_looks = [hit for id, cosine in near if (hit := self._hit(id, cosine))]
        return one_per_entity(_merged(by_looks, by_text), limit)

    def match_picture(self, picture: Image.Image, limit: int = 5) -> list[Match]:
        """Return the most similar entries, whether or not they are similar enough to claim."""
        if (search := self._picture_search()) is None:
            return []
        space, embedder = search

        def nearest(pictures: Sequence[Image.Image], k: int) -> list[list[tuple[str, float]]]:
            return self.nearest_entries(space, embedder.embed_pictures(pictures), k)

        def picture_of(id: str) -> Image.Image:
            # A blank stands in for an entry that was removed during the search.
            return self.picture(id) or Image.new("RGB", (64, 64))

        return find_copies(
            picture, nearest=nearest, picture_of=picture_of, limit=limit, sure=embedder.sure
        )

    def search_picture(
        self, picture: Image.Image, limit: int = 5, *, similar: bool = False, fill: bool = False
    ) -> list[Hit]:
        """Return the entries whose picture is in this one and then, with `similar`, look-alikes.

        Confident look-alikes come before weak leads, and a photograph of a person gets neither.
        There are none if nothing is close. If something is, `fill` adds runners-up that are not.
        """
        size, (picture, factor) = picture.size, reduce(picture)
        matches = self.match_picture(picture, max(limit, _MATCHES))
        copies = [one for one in matches if one.claimed]
        alike = self._lookalikes(picture, matches) if similar and matches else []
        # A look-alike's score has a scale of its own, which here ends at the weakest copy's.
        top = min((one.score for one in copies), default=1)
        hits = chain(
            (
                self._hit(id, score, region=at, box=box.times(factor, size), match="copy")
                for id, score, at, box, _ in copies
            ),
            (
                self._hit(
                    id,
                    top * score,
                    region=at,
                    box=box.times(factor, size),
                    match="similar",
                    confident=sure,
                )
                for id, score, at, box, close, sure in alike
                if close or fill
            ),
        )
        return one_per_entity(filter(None, hits), limit)

    def _lookalikes(self, picture: Image.Image, matches: list[Match]) -> list[Lookalike]:
        """Return look-alikes by their figures or, failing that, by the vectors for copies."""
        with self.database.reading() as db:
            space = spaces.find_space(db, "figures")
            described = spaces.dimensions(db, space)
        try:
            name = self._figure_encoder_name()
            if not space or not described or space.embedder != name:
                raise SetupError(f"Run: memeagent library reembed --library {self.folder}")
            if not self._copies_only:
                copies = [one for one in matches if one.claimed]
                return find_lookalikes(picture, copies, self.database, self._figure_index, space)
        except (SetupError, ModelUnavailable) as error:
            self._copies_only = isinstance(error, ModelUnavailable)
            self._notice(f"This library finds look-alikes only roughly, or not at all. {error}")
        embedder = self.picture_model()
        return rough_lookalikes(picture, matches, self.database, embedder) if embedder else []

    def remove(self, ids: Iterable[str]) -> list[str]:
        """Remove entries, and return the ids of those that were there."""
        query = "DELETE FROM entries WHERE id = ?"
        with self.database.writing() as db:
            removed = [id for id in ids if db.execute(query, [storable(id)]).rowcount]
        self.update_index()
        return removed

    def join(self, names: Sequence[str]) -> None:
        """Make these entities one, under the first name."""
        with self.database.writing() as db:
            entities.join(db, [storable(name) for name in names])

    def update_index(self) -> None:
        """Cluster a large library's vectors, if enough has changed since they last were."""
        self._picture_index.update()
        self._figure_index.update()
        self._passages.index.update()

    def reembed(
        self, embedder: str | None = None, progress: Callable[[int], None] | None = None
    ) -> None:
        """Give every picture and figure a new vector, and every passage one if it lacks it.

        The old vectors answer searches until the new ones are complete, and an interrupted run
        is resumed. `progress` is given the number of pictures or passages in each batch.
        """
        name = embedder or self._wanted or self.embedder or DEFAULT_EMBEDDER
        model = self._embedder_named(name)
        with self.database.writing() as db:
            space = spaces.ensure_space(db, "pictures", model.name, live=False)
        self._replace(Filler(self.database, space, lambda: model), progress)
        self._wanted = model.name
        if isinstance(figures := self.figure_filler(live=False), Filler):
            self._replace(figures, progress)
        try:
            encoder = embedders.sentence_encoder()
        except SetupError:
            return
        with self.database.writing() as db:
            old = spaces.find_space(db, "passages")
            same = old is None or old.embedder == encoder.name
            space = spaces.ensure_space(db, "passages", encoder.name, live=same)
        self._replace(Filler(self.database, space), progress)

    def picture_filler(self, *, offline: bool = False) -> Filler | SetupError:
        """Return what embeds new pictures, or the reason why nothing here can.

        Raises:
            SetupError: The embedder asked for is not the library's, or is hosted and not set up.
        """
        with self.database.writing() as db:
            space = spaces.find_space(db, "pictures")
            if space and spaces.dimensions(db, space):
                self._check_wanted(space)
            name = self._wanted or (space.embedder if space else full_name(DEFAULT_EMBEDDER))
            space = spaces.ensure_space(db, "pictures", name)
            embedder = partial(
                self._embedder_named, name, upload_images=self._upload and not offline
            )
            try:
                embedder()
            except SetupError as error:
                if self._wanted and family_of(name).default_url:
                    raise
                return error
        return Filler(self.database, space, embedder)

    def figure_filler(self, *, live: bool = True) -> Filler | SetupError:
        """Return what describes the figures of new pictures, or the reason why nothing here can."""
        try:
            name = self._figure_encoder_name()
        except SetupError as error:
            return error
        with self.database.writing() as db:
            return Filler(self.database, spaces.ensure_space(db, "figures", name, live=live))

    def _figure_encoder_name(self) -> str:
        if self.is_hosted:
            raise SetupError(
                "They need local models, which are not run beside a hosted embedder. "
                "To use them, run: memeagent library reembed --embedder dinov2"
            )
        return likeness.figure_encoder().name

    def passage_filler(self) -> Filler | SetupError:
        """Return what embeds new passages, or the reason why nothing here can."""
        try:
            encoder = embedders.sentence_encoder()
            with self.database.writing() as db:
                space = spaces.find_space(db, "passages")
                space = space or spaces.ensure_space(db, "passages", encoder.name)
            check_encoder(space, encoder.name)
        except SetupError as error:
            return error
        return Filler(self.database, space)

    def _replace(self, filler: Filler, progress: Callable[[int], None] | None) -> None:
        for done in filler.fill():
            if progress:
                progress(done)
        with self.database.writing() as db:
            spaces.make_live(db, filler.space)
        self.update_index()

    def _picture_search(self) -> tuple[Space, PictureEmbedder] | None:
        """Return the pictures' space and embedder, or None if there are no pictures.

        Raises:
            SetupError: There are pictures, but they cannot be searched.
        """
        with self.database.reading() as db:
            if not db.execute("SELECT 1 FROM pictures LIMIT 1").fetchone():
                return None
            space = spaces.find_space(db, "pictures")
            embedded = spaces.dimensions(db, space)
        if space is None or not embedded:
            self._embedder_named(space.embedder if space else DEFAULT_EMBEDDER)
            raise SetupError(
                f"The pictures in {self.folder} have no vectors yet. "
                f"Run: memeagent library reembed --library {self.folder}"
            )
        self._check_wanted(space)
        return space, self._embedder_named(space.embedder)

    def _check_wanted(self, space: Space) -> None:
        if self._wanted not in (None, space.embedder):
            raise SetupError(
                f"{self.folder} was embedded with {space.embedder}, whose vectors cannot be "
                f"compared with those of {self._wanted}. Leave out --embedder, or run: "
                f"memeagent library reembed --library {self.folder} --embedder {self._wanted}"
            )

    def nearest_entries(
        self, space: Space, vectors: Vectors, k: int
    ) -> list[list[tuple[str, float]]]:
        """Return, for each vector, the id and cosine of the entries with the nearest pictures."""
        found = self._picture_index.nearest(space, vectors, k)
        query = """SELECT pictures.row, id FROM pictures JOIN entries ON entries.row = entry
            WHERE pictures.row IN (SELECT value FROM json_each(?))"""
        with self.database.reading() as db:
            ids = dict(db.execute(query, [store.as_json(row for near in found for row, _ in near)]))
        return [[(ids[row], cosine) for row, cosine in near if row in ids] for near in found]

    def _hit(self, id: str, score: float, **how: Any) -> Hit | None:
        with self.database.reading() as db:
            if (entry := store.entry_with_id(db, id)) is None:
                return None
            text = store.opening(db, id)
        shown = entry.model_dump(include={"id", "title", "url", "entity"})
        return Hit(**shown, text=text, score=score, **how)

    def _notice(self, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            log.warning("%s", message)


def _merged(*rankings: list[Hit]) -> list[Hit]:
    """Merge the rankings by reciprocal rank, since their scores share no scale."""
    hits = {hit.id: hit for ranking in rankings for hit in ranking}
    scores = dict.fromkeys(hits, 0.0)
    for ranking in rankings:
        for rank, hit in enumerate(ranking, 1):
            scores[hit.id] += 1 / (1 + rank)
    best_first = sorted(scores, key=lambda id: -scores[id])
    return [hits[id].model_copy(update={"score": scores[id]}) for id in best_first]
