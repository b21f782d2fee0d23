"""The `gepa` optimizer on the rollouts and the judge of `slow_server`, with 32 threads."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gepa
import httpx
from gepa.strategies.proposal_sampling import IndependentSampling

from tooling.vision.pictures import data_uri, load_picture

SLOTS = 32


class Adapter:
    """gepa's adapter for the scripted server.

    It runs no tools and keeps no journal, so it does less for each call than `adapt`.
    """

    propose_new_texts = None

    def __init__(self, url: str) -> None:
        limits = httpx.Limits(max_keepalive_connections=SLOTS)
        self._client = httpx.Client(base_url=url, timeout=60, limits=limits)
        self._threads = ThreadPoolExecutor(SLOTS)

    def chat(self, messages: list[dict[str, Any]], **more: Any) -> dict[str, Any]:
        reply = self._client.post("/v1/chat/completions", json={"messages": messages, **more})
        return reply.json()["choices"][0]["message"]

    def __call__(self, prompt: str) -> str:
        return self.chat([{"role": "user", "content": prompt}])["content"]

    def batch_complete(self, conversations: list[list[dict[str, Any]]]) -> list[str]:
        return [reply["content"] for reply in self._threads.map(self.chat, conversations)]

    def _rollout(self, guide: str, picture: str) -> tuple[str, float]:
        shown = [{"type": "image_url", "image_url": {"url": picture}}]
        messages = [{"role": "system", "content": guide}, {"role": "user", "content": shown}]
        while (reply := self.chat(messages)).get("tool_calls"):
            messages += [reply, {"role": "tool", "content": "A result."}]
        form = {"json_schema": {"name": "Scores"}}
        scores = self.chat([{"role": "user", "content": reply["content"]}], response_format=form)
        return reply["content"], sum(json.loads(scores["content"]).values()) / 15

    def evaluate(
        self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False
    ) -> gepa.EvaluationBatch:
        return self.batch_evaluate([(candidate, batch)])[0]

    def batch_evaluate(self, items: list[tuple[Any, list[str]]]) -> list[gepa.EvaluationBatch]:
        started = [
            [self._threads.submit(self._rollout, candidate["guide"], one) for one in batch]
            for candidate, batch in items
        ]
        done = [[*map(list, zip(*(f.result() for f in some), strict=True))] for some in started]
        return [gepa.EvaluationBatch(answers, scores, answers) for answers, scores in done]

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, list[dict[str, str]]]:
        return {"guide": [{"Generated Outputs": answer} for answer in eval_batch.outputs]}

    def log(self, message: str) -> None:
        pass


def pictures(path: str) -> list[str]:
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    return [data_uri(load_picture(Path(json.loads(line)["image"]))) for line in lines]


def main(url: str, data: str, validation: str, proposals: str, rollouts: str) -> None:
    random.seed(0)
    adapter = Adapter(url)
    gepa.optimize(
        {"guide": "Explain the meme."},
        pictures(data),
        pictures(validation),
        adapter=adapter,
        reflection_lm=adapter,
        logger=adapter,
        max_metric_calls=int(rollouts),
        sampling_strategy=IndependentSampling(int(proposals)) if proposals != "1" else None,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
