"""Measures beside the judge's: evidence recall, ROUGE-L, BERTScore and CLIPScore."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from PIL import Image
from pydantic import BaseModel

from memeagent.agent.job import PROMPTS
from tooling.embedders import picture_embedder, sentence_encoder
from tooling.embedders.base import PictureEmbedder, TorchModel, WordEmbedder
from tooling.hub import load_model, load_tokenizer
from tooling.library import Library
from tooling.sentences import split_sentences
from tracebuilder.runtime.chat import Model, ask, bounded
from tracebuilder.words import is_chinese, rouge_l, stems

BERT = "google-bert/bert-base-multilingual-cased"
_BERT_LAYER = 9
"""The layer that BERTScore's authors use for this model."""
_bert = TorchModel(
    BERT, lambda: (load_tokenizer(BERT), load_model(BERT, num_hidden_layers=_BERT_LAYER))
)
_SUPPORT = 0.6
"""The cosine at which the proxy counts a statement as recalled."""


class Support(BaseModel):
    supported: list[int] = bounded([], items=8)


async def evidence_recall(
    judge: Model | None, background: Sequence[str], output: Sequence[str]
) -> float:
    """Return the share of the background statements that the output supports.

    Without a judge, the similarity of sentences stands in for one.
    """
    said = [re.sub(r" ?\[[^\]\s]+\]", "", text) for text in output]
    if not said:
        return 0.0
    if judge:
        prompt = PROMPTS.render("recall", background=background, output=said)
        found = set((await ask(judge, Support, prompt)).supported)
        return len(found.intersection(range(1, len(background) + 1))) / len(background)
    sentences = [sentence for text in said for sentence in split_sentences(text)]
    vectors = await asyncio.to_thread(sentence_encoder().embed, [*background, *sentences])
    cosines = vectors[: len(background)] @ vectors[len(background) :].T
    return float((cosines.max(axis=1) >= _SUPPORT).mean())


def rouge(answer: str, references: Sequence[str]) -> float:
    """Return ROUGE-L against the closest reference, on stemmed words or Chinese characters."""

    def units(text: str) -> list[str]:
        return [unit for stem in stems(text) for unit in (stem if is_chinese(stem) else [stem])]

    return max(rouge_l(units(answer), units(reference)) for reference in references)


def bertscore(answer: str, references: Sequence[str]) -> float:
    """Return BERTScore's F1 against the closest reference, without idf weights or rescaling."""
    with _bert.use() as (tokenizer, model):

        def tokens(text: str) -> Any:
            given = tokenizer(text, truncation=True, max_length=512, return_tensors="pt")
            states = model(**given.to(model.device)).last_hidden_state[0, 1:-1]
            return states / states.norm(dim=1, keepdim=True)

        ours, scores = tokens(answer), [0.0]
        for cosines in (ours @ tokens(reference).T for reference in references):
            if cosines.numel():
                precision, recall = cosines.amax(1).mean(), cosines.amax(0).mean()
                scores.append(float(2 * precision * recall / (precision + recall)))
    return max(scores)


def clip_model(library: Library | None) -> PictureEmbedder:
    """Return the library's embedder if it reads words too, or else the default open_clip model."""
    own = library.picture_model() if library else None
    return own if own and isinstance(own, WordEmbedder) else picture_embedder("open_clip")


def clipscore(model: PictureEmbedder, picture: Image.Image, answer: str) -> float:
    assert isinstance(model, WordEmbedder)
    return 2.5 * max(
        0.0, float(model.embed_pictures([picture])[0] @ model.embed_words([answer])[0])
    )
