"""The routes of `serve --review`."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Generic

from fastapi import APIRouter, Depends, Query, Request
from PIL import ImageFilter
from pydantic import BaseModel, Field

from memeagent.datasets.inputs import load
from memeagent.detection.policies import adjective_of
from memeagent.serve.config import Config
from memeagent.serve.guard import Guard, read_json
from memeagent.serve.messages import Declined, Problem
from memeagent.serve.review.base import AnyItem, Conflict, Review
from memeagent.serve.review.items import Item
from memeagent.serve.review.verdicts import VerdictReview
from memeagent.serve.site import json_body, new_router, new_site, problems
from tooling.vision.pictures import data_uri, shrink
from tracebuilder.runtime.errors import DiskFull, SetupError

_BLURRED_SIDE = 96
_CLEAR_PIXELS = 6_000_000
_HOLD_SECONDS = 30
_UNREADABLE = {"model": Problem, "description": "The picture is gone, or cannot be read."}
_CHANGED = problems({409: "The decision is no longer the one that `seen` names."})

AnyReview = Review[Any, Any]


class Progress(BaseModel, Generic[AnyItem]):
    session: str
    """A text that changes when the server has read the queue anew. List it again then."""
    changes: int
    """How many changes this reply includes."""
    advice: str
    command: str
    """The command that learns from the decisions, or nothing if they are too few."""
    items: list[AnyItem]


class Listing(Progress[AnyItem], Generic[AnyItem]):
    kind: str
    """`verdicts` for the results of `detect`, and `drafts` for those of `explain`."""
    adjective: str = ""
    """What a verdict's label of 1 says of a meme."""
    policy: str = ""
    """The words of the verdicts' policy, or nothing if `detect` did not record them."""
    decisions: str
    """The data set that the decisions are saved in."""
    problems: list[str]
    """Why rows of the results were left out."""


class Visit(BaseModel):
    reviewer: str = Field(max_length=64)
    """A name for one open page."""
    hold: list[Annotated[str, Field(max_length=64)]] = Field(max_length=4)
    """The ids of the items that the other reviewers should pass over for now."""
    changes: int = Field(ge=0)
    """How many changes the page has seen."""


class News(Progress[AnyItem], Generic[AnyItem]):
    """The items that have changed, and those that are taken."""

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


def _review(request: Request) -> AnyReview:
    review: AnyReview = request.app.state.review
    return review


Open = Annotated[AnyReview, Depends(_review)]


def _item(id: str, review: Open) -> Item:
    if id not in review.items:
        raise Declined(404, "request", "The results hold no such row. Reload the page.")
    item: Item = review.items[id]
    return item


Named = Annotated[Item, Depends(_item)]
Seen = Annotated[
    str | None, Query(description="The item's `version`. If it has changed, nothing is saved.")
]


@contextmanager
def _declining(review: AnyReview) -> Iterator[None]:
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


def _progress(review: AnyReview) -> dict[str, Any]:
    with _declining(review):
        review.refresh()
    next_step = {"advice": review.advice, "command": review.command}
    return {"session": review.session, "changes": len(review.changes), **next_step}


async def verdicts(review: Open) -> dict[str, Any]:
    """Every result in the order of review, with the decision on it if there is one."""
    listing = _progress(review) | {"kind": review.kind, "decisions": str(review.path)}
    if isinstance(review, VerdictReview):
        listing |= {"adjective": adjective_of(review.task), "policy": review.policy}
    return listing | {"items": [*review.items.values()], "problems": review.problems}


async def visit(request: Request, review: Open) -> dict[str, Any]:
    """Hold some items, and learn what the other reviewers have decided and are holding."""
    asked = await read_json(request, Visit)
    news = _progress(review)
    changed = review.items.keys() & review.changes[asked.changes :]
    held = request.app.state.holds.renew(asked.reviewer, asked.hold)
    return news | {"items": [review.items[id] for id in changed], "held": [*held]}


async def picture(review: Open, item: Named, clear: bool = False) -> ReviewPicture:
    """A row's picture. It is blurred unless `clear` is set, so it is not shown by accident."""
    with _declining(review):
        data = await review.pictures.read(item)
        return ReviewPicture(picture=await asyncio.to_thread(_shown, data, item.image, clear))


def _shown(data: bytes, name: str, clear: bool) -> str:
    found = load(data, name)
    if clear:
        return data_uri(found, max_pixels=_CLEAR_PIXELS)
    return data_uri(shrink(found, _BLURRED_SIDE).convert("RGB").filter(ImageFilter.GaussianBlur(8)))


async def decide(request: Request, review: Open, item: Named, seen: Seen = None) -> Any:
    decision = await read_json(request, review.decision_type)
    with _declining(review):
        return await review.decide(item, decision, seen)


async def withdraw(review: Open, item: Named, seen: Seen = None) -> Any:
    with _declining(review):
        return await review.decide(item, None, seen)


def _routes(item: Any, decision: type[BaseModel]) -> APIRouter:
    """Return the routes, described with the items and the decisions of one kind of review."""
    api, changing = new_router(), {"response_model": item, "responses": _CHANGED}
    api.get("/review", response_model=Listing[item])(verdicts)
    api.post("/visits", response_model=News[item], openapi_extra=json_body(Visit))(visit)
    api.get("/review/{id}/picture", responses={422: _UNREADABLE})(picture)
    api.put("/review/{id}", openapi_extra=json_body(decision), **changing)(decide)
    api.delete("/review/{id}", **changing)(withdraw)
    return api


def create_review_app(review: AnyReview, config: Config) -> Guard:
    api, summary = _routes(review.item_type, review.decision_type), f"Review {review.kind}."
    return new_site(api, "review.html", summary, config, review=review, holds=Holds())
