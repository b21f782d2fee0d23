"""The routes of `serve --review`."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import Depends, Query, Request
from PIL import ImageFilter
from pydantic import BaseModel, Field

from memeagent.datasets.inputs import load
from memeagent.detection.decisions import ReviewDecision
from memeagent.detection.policies import adjective_of
from memeagent.detection.reviews import Conflict, Review
from memeagent.detection.verdicts import Item
from memeagent.serve.config import Config
from memeagent.serve.guard import Guard, read_json
from memeagent.serve.messages import Declined, Problem
from memeagent.serve.site import json_body, new_router, new_site, problems
from tooling.vision.pictures import data_uri, shrink
from tracebuilder.runtime.errors import DiskFull, SetupError

_BLURRED_SIDE = 96
_CLEAR_PIXELS = 6_000_000
_HOLD_SECONDS = 30
_UNREADABLE = {"model": Problem, "description": "The picture is gone, or cannot be read."}
_CHANGED = problems({409: "The decision is no longer the one that `seen` names."})

api = new_router()


class Listing(BaseModel):
    adjective: str
    """What a label of 1 says of a meme."""
    policy: str
    """The words of the policy, or nothing if `detect` did not record them."""
    decisions: str
    """The file that the decisions are saved in."""
    items: list[Item]
    problems: list[str]
    """Why rows of the results were left out."""
    session: str
    """A text that changes when the server is restarted."""
    changes: int
    """How many changes this listing includes."""


class Visit(BaseModel):
    reviewer: str = Field(max_length=64)
    """A name for one open page."""
    hold: list[Annotated[str, Field(max_length=64)]] = Field(max_length=4)
    """The ids of the items that the other reviewers should pass over for now."""
    changes: int = Field(ge=0)
    """How many changes the page has seen."""


class News(BaseModel):
    session: str
    changes: int
    items: list[Item]
    """The items that have changed."""
    held: list[str]
    """The ids of the items that other reviewers hold."""


class ReviewPicture(BaseModel):
    picture: str
    """The picture as a data URI."""


class Holds:
    """The items that each reviewer is working on. They are released when a page falls silent."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[float, set[str]]] = {}

    def renew(self, reviewer: str, wanted: list[str]) -> set[str]:
        """Give a reviewer the wanted items that are free, and return those that others hold."""
        now = time.monotonic()
        self._held = {
            name: (until, ids)
            for name, (until, ids) in self._held.items()
            if until > now and name != reviewer
        }
        others = {id for _, ids in self._held.values() for id in ids}
        self._held[reviewer] = now + _HOLD_SECONDS, {*wanted} - others
        return others


def _review(request: Request) -> Review:
    review: Review = request.app.state.review
    return review


Open = Annotated[Review, Depends(_review)]


def _item(id: str, review: Open) -> Item:
    if id not in review.items:
        raise Declined(404, "request", "The results hold no such row. Reload the page.")
    return review.items[id]


Named = Annotated[Item, Depends(_item)]
Seen = Annotated[
    str | None, Query(description="The item's `version`. If it has changed, nothing is saved.")
]


@contextmanager
def _declining(review: Review) -> Iterator[None]:
    """Turn what can go wrong with a review's files into a response."""
    try:
        yield
    except Conflict as error:
        raise Declined(409, "request", str(error)) from None
    except (OSError, DiskFull) as error:
        cause = error.strerror if isinstance(error, OSError) else "The disk is full"
        remedy = f"Check the access to {review.path}, and the free space."
        raise Declined(500, "failed", f"{cause}. {remedy}") from None
    except SetupError as error:
        raise Declined(422, "input", str(error)) from None


@api.get("/review")
async def verdicts(request: Request, review: Open) -> Listing:
    """Every verdict, riskiest first, with the decision on it if there is one."""
    with _declining(review):
        review.refresh()
    return Listing(
        adjective=adjective_of(review.task),
        policy=review.policy,
        decisions=str(review.path),
        items=[*review.items.values()],
        problems=review.problems,
        session=request.app.state.session,
        changes=len(review.changes),
    )


@api.post("/visits", openapi_extra=json_body(Visit))
async def visit(request: Request, review: Open) -> News:
    """Hold some items, and learn what the other reviewers have decided and are holding."""
    asked = await read_json(request, Visit)
    with _declining(review):
        review.refresh()
    return News(
        session=request.app.state.session,
        changes=len(review.changes),
        items=[review.items[id] for id in {*review.changes[asked.changes :]}],
        held=[*request.app.state.holds.renew(asked.reviewer, asked.hold)],
    )


@api.get("/review/{id}/picture", responses={422: _UNREADABLE})
async def picture(review: Open, item: Named, clear: bool = False) -> ReviewPicture:
    """A row's picture. It is blurred unless `clear` is set, so it is not shown by accident."""
    with _declining(review):
        data = await review.picture(item)
        return ReviewPicture(picture=await asyncio.to_thread(_shown, data, item.image, clear))


def _shown(data: bytes, name: str, clear: bool) -> str:
    found = load(data, name)
    if clear:
        return data_uri(found, max_pixels=_CLEAR_PIXELS)
    return data_uri(shrink(found, _BLURRED_SIDE).convert("RGB").filter(ImageFilter.GaussianBlur(8)))


@api.put("/review/{id}", openapi_extra=json_body(ReviewDecision), responses=_CHANGED)
async def decide(request: Request, review: Open, item: Named, seen: Seen = None) -> Item:
    decision = await read_json(request, ReviewDecision)
    with _declining(review):
        await review.decide(item, decision, seen)
    return item


@api.delete("/review/{id}", responses=_CHANGED)
async def withdraw(review: Open, item: Named, seen: Seen = None) -> Item:
    with _declining(review):
        await review.decide(item, None, seen)
    return item


def create_review_app(review: Review, config: Config) -> Guard:
    state = {"review": review, "holds": Holds(), "session": secrets.token_hex(8)}
    return new_site(api, "review.html", "Review verdicts on memes.", config, **state)
