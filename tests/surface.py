"""What programs can depend on, as plain data: signatures, flags, settings, routes and fields.

`surfaces/` has what this printed at each release. Never regenerate those files.
"""

import asyncio
import dataclasses
import inspect
import json
import tempfile

import httpx
import typer

import memeagent
from memeagent.cli.app import app
from memeagent.mcp import server as mcp
from memeagent.serve.app import create_app
from memeagent.serve.config import Config
from memeagent.settings import load_settings
from tests.fakes.tavily import KEY


def parameters(function):
    """Positional ones are also known by their place."""
    return {
        name: {
            "place": place if one.kind is one.POSITIONAL_OR_KEYWORD else None,
            "default": "required" if one.default is one.empty else repr(one.default),
        }
        for place, (name, one) in enumerate(inspect.signature(function).parameters.items())
    }


def described(thing):
    if not isinstance(thing, type):
        return {"coroutine": inspect.iscoroutinefunction(thing), "parameters": parameters(thing)}
    if issubclass(thing, Exception):
        return {
            "bases": [base.__name__ for base in thing.__mro__ if base.__name__ in dir(memeagent)]
        }
    if dataclasses.is_dataclass(thing):
        return {"fields": [field.name for field in dataclasses.fields(thing)]}
    if issubclass(thing, tuple):
        return {"fields": list(thing._fields)}
    return fields(thing.model_json_schema(), "$defs")


def fields(schema, key):
    records = schema.get(key, {}) | {schema.get("title", ""): schema}
    return {name: list(one["properties"]) for name, one in records.items() if "properties" in one}


def flags(command, path="memeagent"):
    options = [one for one in command.params if one.param_type_name == "option"]
    found = {
        path: {
            "arguments": [one.nargs for one in command.params if one not in options],
            "switches": [flag for one in options if one.is_flag for flag in one.opts],
            "values": [flag for one in options if not one.is_flag for flag in one.opts],
            "repeatable": [flag for one in options if one.multiple for flag in one.opts],
        }
    }
    for name, below in getattr(command, "commands", {}).items():
        found |= flags(below, f"{path} {name}")
    return found


async def openapi_document():
    transport = httpx.ASGITransport(create_app(None, Config()))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        return (await client.get("/openapi.json")).raise_for_status().json()


def http():
    document = asyncio.run(openapi_document())
    routes = {
        f"{verb.upper()} {path}": {
            "parameters": [one["name"] for one in route.get("parameters", ())],
            "statuses": list(route["responses"]),
        }
        for path, verbs in document["paths"].items()
        for verb, route in verbs.items()
    }
    return {"routes": routes, "fields": fields(document["components"], "schemas")}


async def mcp_tools(home):
    settings = load_settings(
        home=home,
        model="any",
        tavily_api_key=KEY,
        serpapi_api_key=KEY,
        upload_images=True,
    )
    async with mcp.open_server(settings, ()) as server:
        tools = {
            tool.name: list(tool.input_schema["properties"]) for tool in await server.list_tools()
        }
        return tools | {"prompts": [prompt.name for prompt in await server.list_prompts()]}


def surface():
    with tempfile.TemporaryDirectory() as home:
        return {
            "python": {name: described(getattr(memeagent, name)) for name in memeagent.__all__},
            "commands": flags(typer.main.get_command(app)),
            "settings": {
                name: "_url" in name or str(value)
                for name, value in load_settings()
                if name != "home"
            },
            "http": http(),
            "mcp": asyncio.run(mcp_tools(home)),
        }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
