"""Grammars that hold a model to a schema, and a tiny model to a short and non-empty reply too."""

from collections.abc import Sequence
from typing import Any

from memeagent.models.wire import Json

ANSWER = "answer"
"""The name that a model picks from the list of tools when it wants to answer instead."""

_LIMITS: dict[str, Json] = {
    "string": {"maxLength": 64},
    "array": {"maxItems": 4},
    "integer": {"minimum": 0, "maximum": 9999},
    "number": {"minimum": 0, "maximum": 9999, "multipleOf": 0.01},
}
_CHARACTER = r"[^\x00-\x1f\\{}]"
_OPENING = r"""[\p{L}\p{N}\p{Pi}"'#@$¿¡(\[（《〈「『【]"""
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def for_schema(schema: Json, *, narrow: bool = False) -> str:
    """Return a schema's grammar. `narrow` adds length limits, for a tiny model that never stops."""
    from llguidance import LLMatcher

    options: Any = _LAYOUT | {"lenient": True}
    return LLMatcher.grammar_from_json_schema(
        _bounded(schema) if narrow else schema, overrides=options
    )


def for_tools(tools: Sequence[Json], *, may_answer: bool) -> str:
    """Return the grammar of one picked call, as `{"tool": name, "arguments": {...}}`."""

    def call(name: str, arguments: Json | None) -> Json:
        fields = {"tool": {"const": name}} | ({"arguments": arguments} if arguments else {})
        return {"type": "object", "properties": fields, "required": list(fields)}

    calls = [call(tool["name"], tool.get("parameters") or {"type": "object"}) for tool in tools]
    if may_answer:
        calls.append(call(ANSWER, None))
    return for_schema({"anyOf": calls}, narrow=True)


def _bounded(node: Json, *, required: bool = False) -> Json:
    kind = node.get("type")
    node = (_LIMITS.get(kind, {}) if isinstance(kind, str) else {}) | node
    if kind == "string" and not node.keys() & {"enum", "pattern", "const", "format"}:
        # A string must start like a phrase, or a small model would copy the "..." of an example.
        # The lengths go into the pattern, because llguidance cannot always combine the two.
        least, most = node.pop("minLength", 1 if required else 0), node.pop("maxLength")
        words = f"{_OPENING}{_CHARACTER}{{{max(least - 1, 0)},{max(most - 1, least - 1)}}}"
        node["pattern"] = f"^{words}$" if least else f"^({words})?$"
    if kind == "object":
        node["additionalProperties"] = False
        node["properties"] = {
            name: _bounded(field, required=name in node.get("required", ()))
            for name, field in node.get("properties", {}).items()
        }
    if isinstance(node.get("items"), dict):
        node["items"] = _bounded(node["items"], required=True)
    if "anyOf" in node:
        node["anyOf"] = [_bounded(option) for option in node["anyOf"]]
    return node
