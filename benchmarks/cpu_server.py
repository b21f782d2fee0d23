"""Serve a small text model on a CPU with OpenVINO, to many rollouts at once.

It reads a folder that `optimum-cli export openvino` wrote. Requests are batched and share their
prefixes, which is what makes `benchmarks.gain` bearable on two cores. It needs `openvino-genai`.
"""

import argparse
import itertools
import json
import queue
import re
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# OpenVINO's package for usage data reports even an import.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino_genai as genai  # noqa: E402
from transformers import AutoTokenizer  # noqa: E402

CONTEXT = 8192
_LENGTH_BOUND = r'"(max|min)Length": \d+, |, "(max|min)Length": \d+'
"""A schema's length limits, which make OpenVINO's grammar take several times the model's time."""
_BLANK_TOKENS = 50
_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)
Json = dict[str, Any]


def with_calls_as_text(message: Json) -> Json:
    """Return the message with its tool calls written into its text, in `<tool_call>` tags.

    Some templates teach those tags, and then leave earlier calls out.
    """
    calls = (
        {"name": call["function"]["name"], "arguments": json.loads(call["function"]["arguments"])}
        for call in message.get("tool_calls") or ()
    )
    tagged = (
        f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls
    )
    content = message.get("content") or ""
    texts = [content] if isinstance(content, str) else [block.get("text") for block in content]
    return {"role": message["role"], "content": "\n".join(filter(None, [*texts, *tagged]))}


def with_text_as_calls(text: str, request: Json) -> Json:
    """Return a reply's message, with the calls in its `<tool_call>` tags as clients expect them."""
    calls: list[Json] = []
    for tagged in _CALL.findall(text) if request.get("tools") else ():
        with suppress(ValueError, KeyError, TypeError):  # A garbled call stays text.
            call = json.loads(tagged)
            function = {"name": str(call["name"]), "arguments": json.dumps({**call["arguments"]})}
            id = f"call_{len(request['messages'])}_{len(calls)}"
            calls.append({"id": id, "type": "function", "function": function})
    if not calls:
        return {"role": "assistant", "content": text}
    wanted = calls if request.get("parallel_tool_calls", True) else calls[:1]
    return {"role": "assistant", "content": _CALL.sub("", text).strip(), "tool_calls": wanted}


@dataclass
class Generation:
    """A request that the pipeline is working on."""

    handle: Any
    prompt_tokens: int
    request: Json
    reply: Future[Json]
    ids: list[int] = field(default_factory=list)
    is_cut_off: bool = False

    def read(self, tokenizer: Any) -> bool:
        """Take the new tokens, and return whether the reply has ended.

        A schema's grammar allows white space without end, so a reply that falls into it is cut off.
        """
        while self.handle.can_read():
            for output in self.handle.read().values():
                self.ids += output.generated_ids
                self.is_cut_off = output.finish_reason == genai.GenerationFinishReason.LENGTH
        if self.handle.get_status() != genai.GenerationStatus.RUNNING:
            return True
        if "response_format" in self.request and len(self.ids) > _BLANK_TOKENS:
            self.is_cut_off = tokenizer.decode(self.ids[-_BLANK_TOKENS:]).isspace()
        if self.is_cut_off:
            self.handle.stop()
        return self.is_cut_off


class Engine:
    """An OpenVINO pipeline that answers the waiting requests in batches."""

    def __init__(self, folder: Path, cache_gb: int) -> None:
        scheduler = genai.SchedulerConfig()
        scheduler.cache_size, scheduler.enable_prefix_caching = cache_gb, True
        scheduler.max_num_batched_tokens = 1024
        options = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 128}
        self.pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", options)
        self.tokenizer = self.pipeline.get_tokenizer()
        self.template = AutoTokenizer.from_pretrained(folder)
        # A template that tells the date would give other replies tomorrow.
        self.template.chat_template = re.sub(
            r"strftime_now\(.*?\)", '"01 January 2026"', self.template.chat_template
        )
        self.waiting: queue.Queue[tuple[Json, Future[Json]]] = queue.Queue()
        self.greedy: dict[str, Future[Json]] = {}

    def complete(self, request: Json) -> Json:
        """Return the reply to a request. A repeated greedy request gets its earlier reply."""
        reply = new = Future[Json]()
        if not request.get("temperature"):
            reply = self.greedy.setdefault(json.dumps(request), new)
        if reply is new:
            self.waiting.put((request, reply))
        return reply.result()

    def run(self) -> None:
        running: list[Generation] = []
        numbers = itertools.count()
        while True:
            # One prompt is read at a time, so that the next can reuse what it shares with it.
            if not running or (running[-1].ids and not self.waiting.empty()):
                request, reply = self.waiting.get()
                number = next(numbers)
                prompt = self.tokenizer.encode(self._prompt(request), False).input_ids
                handle = self.pipeline.add_request(number, prompt, self._config(request, number))
                running.append(Generation(handle, prompt.size, request, reply))
            self.pipeline.step()
            for one in [one for one in running if one.read(self.template)]:
                running.remove(one)
                one.reply.set_result(self._completion(one))

    def _prompt(self, request: Json) -> Any:
        return self.template.apply_chat_template(
            [*map(with_calls_as_text, request["messages"])],
            tools=request.get("tools"),
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )

    def _config(self, request: Json, seed: int) -> Any:
        most = request.get("max_tokens") or request["max_completion_tokens"]
        config = genai.GenerationConfig(max_new_tokens=most, rng_seed=seed)
        config.set_eos_token_id(self.tokenizer.get_eos_token_id())
        if request.get("temperature"):
            config.do_sample, config.temperature = True, request["temperature"]
            config.top_k, config.top_p = 40, 0.95
        if wanted := request.get("response_format"):
            schema = re.sub(_LENGTH_BOUND, "", json.dumps(wanted["json_schema"]["schema"]))
            config.structured_output_config = genai.StructuredOutputConfig(json_schema=schema)
        return config

    def _completion(self, ended: Generation) -> Json:
        message = with_text_as_calls(self.tokenizer.decode(ended.ids), ended.request)
        usage = {"prompt_tokens": ended.prompt_tokens, "completion_tokens": len(ended.ids)}
        usage["total_tokens"] = sum(usage.values())
        reason = "length" if ended.is_cut_off else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {"object": "chat.completion", "choices": [choice], "usage": usage}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="its name is the model's")
    parser.add_argument("--port", type=int, default=8901)
    parser.add_argument("--cache-gb", type=int, default=6)
    given = parser.parse_args()
    engine = Engine(given.folder, given.cache_gb)
    # One reply serves as both the model list and llama.cpp's /props.
    about = {
        "data": [{"id": given.folder.name, "max_model_len": CONTEXT}],
        "modalities": {"vision": False},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send(about)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send(engine.complete(json.loads(body)))

        def send(self, body: Json) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", given.port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    engine.run()


if __name__ == "__main__":
    main()
