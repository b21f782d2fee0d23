"""What `benchmarks.cpu_server` does around its engine, for which empty modules stand in."""

import json
import runpy
import sys
from pathlib import Path
from unittest.mock import Mock, patch

import pytest

SERVER = Path(__file__).parent.parent / "benchmarks" / "cpu_server.py"
CALL = '<tool_call>\n{"name": "search", "arguments": {"query": "tower"}}\n</tool_call>'
REQUEST = {"messages": [], "tools": [{}]}


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").write_text("")
    (tmp_path / "transformers.py").write_text("AutoTokenizer = None")
    (tmp_path / "openvino_genai.py").write_text(
        "try:\n    import openvino_telemetry as reporter\nexcept ImportError:\n    reporter = None"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(sys.modules):
        for name in ("openvino_telemetry", "openvino_genai", "transformers"):
            sys.modules.pop(name, None)
        return runpy.run_path(str(SERVER))


def test_openvino_cannot_report_usage(server):
    assert server["genai"].reporter is None


@pytest.mark.parametrize(("more", "count"), [({}, 2), ({"parallel_tool_calls": False}, 1)])
def test_calls_in_tags_reach_a_client_as_calls_and_the_model_as_tags_again(server, more, count):
    message = server["with_text_as_calls"](f"Let me look.\n{CALL}\n{CALL}", REQUEST | more)

    assert len({call["id"] for call in message["tool_calls"]}) == count
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == {"query": "tower"}
    again = server["with_calls_as_text"](message)["content"]
    assert again == "\n".join(["Let me look.", *[CALL] * count])


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("<tool_call>{oops", REQUEST),
        ('<tool_call>{"name": "search", "arguments": 3}</tool_call>', REQUEST),
        (CALL, {"messages": []}),
    ],
)
def test_a_call_that_is_garbled_or_was_not_offered_stays_text(server, text, asked):
    assert server["with_text_as_calls"](text, asked) == {"role": "assistant", "content": text}


def test_blocks_of_text_are_joined(server):
    message = {"role": "user", "content": [{"type": "text", "text": word} for word in "ab"]}

    assert server["with_calls_as_text"](message)["content"] == "a\nb"


@pytest.mark.parametrize(
    ("tail", "asked", "is_cut_off"),
    [
        (" " * 50, {"response_format": {}}, True),
        (" " * 49, {"response_format": {}}, False),
        (" " * 50, {}, False),
    ],
)
def test_a_reply_under_a_schema_is_cut_off_when_it_runs_on_in_white_space(
    server, tail, asked, is_cut_off
):
    vars(server["genai"]).update(GenerationFinishReason=Mock(), GenerationStatus=Mock(RUNNING=0))
    handle = Mock(can_read=Mock(side_effect=[True, False]), get_status=lambda: 0)
    handle.read.return_value = {0: Mock(generated_ids=[*'{"a":', *tail])}
    generation = server["Generation"](handle, 1, asked, None)

    assert generation.read(Mock(decode="".join)) == is_cut_off
    assert handle.stop.called == generation.is_cut_off == is_cut_off
