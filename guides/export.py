"""Guides in the forms that other agents read. This module imports nothing heavy."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from guides.format import Guide, Guides
from tracebuilder.runtime.errors import SetupError

JSON_FORMAT = 1
SKILL = "SKILL.md"

Definition = Mapping[str, Any]
"""A tool as OpenAI's chat completions take it."""

_BLOCK = re.compile(r"\s*<learned_guide>\n.*\n</learned_guide>", re.S)
_SKILL_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_SKILL_DESCRIPTION = 1024
# The Agent Skills specification advises that `SKILL.md` stay under 500 lines and 5,000 tokens.
_SKILL_LINES, _SKILL_BYTES = 500, 15_000


def guided(text: str, guide: Guide) -> str:
    """Return a prompt or a tool's description with this guide added, replacing any earlier one."""
    block = f"<learned_guide>\n{guide.markdown()}\n</learned_guide>" if guide.rules else ""
    return f"{_BLOCK.sub('', text).rstrip()}\n\n{block}".strip()


def recorded_agent(guides: Guides) -> tuple[str, list[Definition]] | None:
    """Return the prompt and tools that the guides were learned with, if `guides.json` has them."""
    if "agent" not in guides.about:
        return None
    try:
        prompt, tools = guides.about["agent"]["prompt"], guides.about["agent"]["tools"]
        if all(isinstance(text, str) for text in (prompt, *map(name_of, tools))):
            return prompt, list(tools)
    except (KeyError, TypeError):
        pass
    raise SetupError(
        'guides.json: "agent" needs a "prompt" and a list of OpenAI "tools". Mend it, or remove it.'
    )


def name_of(tool: Definition) -> str:
    name: str = tool["function"]["name"]
    return name


def as_prompt(guides: Guides, prompt: str) -> str:
    return f"{prompt}\n\n{guides.prompt()}".strip()


def as_json(guides: Guides, prompt: str, tools: Sequence[Definition]) -> dict[str, Any]:
    """Return the JSON export: a system prompt, and tools with their guides in their descriptions.

    The guide of a tool that is not in `tools` goes into the system prompt.
    """

    def described(tool: Definition) -> Definition:
        function = dict(tool["function"])
        if guide := guides.tools.get(function["name"]):
            function["description"] = guided(function.get("description") or "", guide)
        return {**tool, "function": function}

    undefined = guides.tools.keys() - set(map(name_of, tools))
    return {
        "format": JSON_FORMAT,
        "system_prompt": f"{prompt}\n\n{guides.prompt(undefined)}".strip(),
        "tools": [*map(described, tools)],
    }


def as_skill(guides: Guides, *, name: str, description: str, opening: str) -> dict[str, str]:
    """Return the files of an Agent Skill, as text by path.

    If `SKILL.md` would be too long, each tool's guide moves to a file of its own.
    """
    import yaml

    files: dict[str, str] = {}
    body = as_prompt(guides, opening)
    if body.count("\n") > _SKILL_LINES or len(body.encode()) > _SKILL_BYTES:
        paths = {n: f"references/{n}.md" for n, guide in guides.tools.items() if guide.rules}
        files = {path: guides.tools[n].markdown() + "\n" for n, path in paths.items()}
        links = "\n".join(f"- Before using {n}, read [{p}]({p})." for n, p in sorted(paths.items()))
        body = "\n\n".join(filter(None, [opening, guides.prompt(()), links and "# Tools", links]))
    # Some readers end the front matter at the first three hyphens, wherever they stand.
    description = re.sub("-{3,}", "-", " ".join(description.split()))
    # Some refuse a description with a tag in it.
    description = description.replace("<", "‹").replace(">", "›")[:_SKILL_DESCRIPTION]
    head = yaml.safe_dump(
        {"name": name, "description": description}, allow_unicode=True, sort_keys=False, width=9999
    )
    return {SKILL: f"---\n{head}---\n\n{body}\n", **files}


def skill_folder(out: Path, name: str) -> Path:
    """Return `out` if it can be a skill's own folder, and otherwise the folder `name` inside it."""
    if out.exists() and not out.is_dir():
        raise SetupError(f"{out} is a file, and a skill is a folder. Give another --out.")
    free = (out / SKILL).exists() or not any(out.glob("[!.]*"))
    return out if free and _SKILL_NAME.fullmatch(out.name) else out / name


def write_files(files: Mapping[Path, str], *, force: bool) -> None:
    """Write the files. Without `force`, none is written if one already has other content."""
    contents = {path: text.encode(errors="replace") for path, text in files.items()}
    for path, content in contents.items():
        if path.is_dir():
            raise SetupError(f"{path} is a folder. Give --out the name of a file.")
        if not force and path.is_file() and path.read_bytes() not in (b"", content):
            raise SetupError(
                f"{path} already exists. Give another --out, or --force to replace it."
            )
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
