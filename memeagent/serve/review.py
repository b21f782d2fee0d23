"""The routes of `serve --review`."""

import asyncio
from typing import Annotated

from fastapi import Depends, Request
from PIL import ImageFilter
from pydantic import BaseModel

from memeagent.datasets.inputs import read_picture
from memeagent.detection.policies import adjective_of
from memeagent.detection.reviews import Item, Review, ReviewDecision
from memeagent.serve.config import Config
from memeagent.serve.guard import Guard, read_json
from memeagent.serve.messages import Declined, Problem
from memeagent.serve.site import json_body, new_router, new_site
from tooling.vision.pictures import data_uri, shrink
from tracebuilder.runtime.errors import SetupError

_BLURRED_SIDE = 96
_UNREADABLE = {"model": Problem, "description": "The picture cannot be read."}

api = new_router()


class Listing(BaseModel):
    adjective: str
    """What a label of 1 says of a meme."""
    decisions: str
    """The file that the decisions are saved in."""
    items: list[Item]


class ReviewPicture(BaseModel):
    picture: str
    """The picture as a data URI."""


def _review(request: Request) -> Review:
    review: Review = request.app.state.review
    return review


Open = Annotated[Review, Depends(_review)]


def _item(id: str, review: Open) -> Item:
    if id not in review.items:
        raise Declined(404, "request", "The results hold no such row. Reload the page.")
    return review.items[id]


Named = Annotated[Item, Depends(_item)]


@api.get("/review")
async def verdicts(review: Open) -> Listing:
    """Every verdict, riskiest first, with the decision on it if there is one."""
    items = [*review.items.values()]
    return Listing(adjective=adjective_of(review.task), decisions=str(review.path), items=items)


@api.get("/review/{id}/picture", responses={422: _UNREADABLE})
async def picture(review: Open, item: Named, clear: bool = False) -> ReviewPicture:
    """A row's picture. It is blurred unless `clear` is set, so it is not shown by accident."""
    try:
        found = await read_picture(review.source_of(item))
    except SetupError as error:
        raise Declined(422, "input", str(error)) from None
    if not clear:
        found = shrink(found, _BLURRED_SIDE).convert("RGB").filter(ImageFilter.GaussianBlur(8))
    return ReviewPicture(picture=await asyncio.to_thread(data_uri, found))


@api.put("/review/{id}", openapi_extra=json_body(ReviewDecision))
async def decide(request: Request, review: Open, item: Named) -> Item:
    return await _saved(review, item, await read_json(request, ReviewDecision))


@api.delete("/review/{id}")
async def withdraw(review: Open, item: Named) -> Item:
    return await _saved(review, item, None)


async def _saved(review: Review, item: Item, decision: ReviewDecision | None) -> Item:
    try:
        await review.decide(item, decision)
    except SetupError as error:
        raise Declined(422, "input", f"Not saved. {error}") from None
    except OSError as error:
        said = (
            f"Not saved: {error.strerror}. Check the access to {review.path}, and the free space."
        )
        raise Declined(500, "failed", said) from None
    return item


def create_review_app(review: Review, config: Config) -> Guard:
    return new_site(api, "review.html", "Review verdicts on memes.", config, review=review)
