"""The embedded engine against plain `generate`, on the turns of real rollout groups.

Sampled rollouts of two example memes are recorded. Their turns are then replayed greedily, in
order and without a grammar, each for as many tokens as it had taken.
"""

import argparse
import asyncio
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from memeagent.agent.agent import open_agent
from memeagent.agent.job import Job
from memeagent.agent.meme import MemeInput
from memeagent.datasets.inputs import load
from memeagent.models.local.engine import Completion, Engine, Prompt
from memeagent.settings import load_settings
from tooling.hub import fetch_model
from tooling.library import Library, add_sources
from tracebuilder.runtime.meter import Meter

EXAMPLES = Path(__file__).parent.parent / "examples"


async def record(model: str, memes: list[Path], group: int) -> list[Prompt]:
    turns, generate = [], Engine.generate

    def recording(engine: Engine, request: Prompt) -> Completion:
        done = generate(engine, request)
        turns.append(Prompt(request.chat, request.pictures, max(done.completion_tokens, 1)))
        return done

    with tempfile.TemporaryDirectory() as folder, patch.object(Engine, "generate", recording):
        with Library(folder, create=True) as library:
            add_sources(library, [str(EXAMPLES / "library")])
        settings = load_settings(model=f"local:{model}", library=folder, offline=True)
        async with open_agent(settings, sampling=True) as agent:
            for meme in memes:
                job = await Job.open(agent, MemeInput(meme.name, partial(load, meme)), Meter())
                for _ in range(group):
                    await job.explain(job.toolbox())
    return turns


def plain(engine: Engine, turn: Prompt) -> str:
    """Return plain `generate`'s text, with the engine's weights, precision and picture size."""
    inputs = engine.reader.tokenize(engine.render(turn.chat), turn.pictures)
    tokens = engine.model.generate(
        **inputs, max_new_tokens=turn.max_tokens, do_sample=False, suppress_tokens=engine.banned
    )
    return engine.processor.tokenizer.decode(
        tokens[0, inputs["input_ids"].shape[1] :],
        skip_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )


def timed(answer: Callable[[Prompt], str], turns: list[Prompt]) -> tuple[float, list[str]]:
    answer(Prompt([{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], max_tokens=2))
    start = time.perf_counter()
    texts = [answer(turn) for turn in turns]
    return time.perf_counter() - start, texts


def with_int8(folder: Path) -> Engine:
    engine = Engine.load(folder, torch.float32)
    with warnings.catch_warnings(action="ignore"):
        quantization = torch.ao.quantization
        spec = {torch.nn.Linear: quantization.per_channel_dynamic_qconfig}
        quantization.quantize_dynamic(engine.model.model.text_model, spec, inplace=True)
    return engine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--group", type=int, default=8)
    given = parser.parse_args()
    torch.manual_seed(0)
    memes = sorted((EXAMPLES / "memes").glob("*.png"))[:2]
    turns = asyncio.run(record(given.model, memes, given.group))
    folder = fetch_model(given.model)
    engine = Engine.load(folder)
    print(f"{len(turns)} turns, {engine.model.dtype} on {engine.model.device}.\n")
    print("| Engine | Seconds | Times as fast | Same text as plain |\n|---|--:|--:|--:|")
    base, expected = timed(partial(plain, engine), turns)
    print(f"| Plain `generate` | {base:.0f} | 1.0 | |", flush=True)
    engines = {"Ours": engine}
    if engine.model.device.type == "cpu" and hasattr(engine.model.model, "text_model"):
        engines["Ours, language model in int8"] = with_int8(folder)
    for name, ours in engines.items():
        seconds, texts = timed(lambda turn, ours=ours: ours.generate(turn).text, turns)
        same = sum(a == b for a, b in zip(texts, expected, strict=True))
        print(f"| {name} | {seconds:.0f} | {base / seconds:.1f} | {same} of {len(turns)} |")


if __name__ == "__main__":
    main()
