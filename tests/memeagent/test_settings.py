"""Where settings come from, which model plays which role, and where keys go."""

from pathlib import Path

import pytest

from memeagent.models.defaults import code_for
from memeagent.models.roles import Choice, Roles
from memeagent.settings import ROLES, load_settings
from tests.fakes.commands import run
from tests.fakes.models import fake_models
from tracebuilder.runtime.errors import SetupError

A, B = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


async def chosen(**given):
    async with Roles(load_settings(**given)) as roles:
        by_code = {role: code_for(roles.settings, role) for role in ROLES}
        return [
            Choice(code) if code else await roles.choice(role) for role, code in by_code.items()
        ]


def keys(choices):
    return [choice.key and choice.key.get_secret_value() for choice in choices]


def test_flags_beat_variables_which_beat_the_file(monkeypatch):
    Path("memeagent.toml").write_text('model = "f"\nlang = "f"\njudge-model = "f"', "utf-8-sig")
    monkeypatch.setenv("MEMEAGENT_MODEL", "v")
    monkeypatch.setenv("MEMEAGENT_LANG", "v")
    monkeypatch.setenv("MEMEAGENT_BLOCK_DOMAINS", "a.example, b.example")
    settings = load_settings(model="flag", lang=None)

    assert (settings.model, settings.lang, settings.judge_model) == ("flag", "v", "f")
    assert settings.block_domains == ("a.example", "b.example")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('modle = "x"', "modle in memeagent.toml: there is no such setting; did you mean model"),
        ("concurrency = 0", "concurrency in memeagent.toml"),
        ("\nmodel = x", "line 2"),
        ('base_url = "http://me:canary@host/v1"', "keep keys out"),
        ('api_key = "canary\\nmore"', "one line"),
    ],
)
def test_a_faulty_file_is_named_and_no_key_is_shown(text, said):
    Path("memeagent.toml").write_text(text)
    with pytest.raises(SetupError, match=said) as raised:
        load_settings()
    assert "canary" not in str(raised.value)


async def test_roles_default_along_the_chain():
    assert [c.name for c in await chosen(model="a", base_url=A)] == ["a"] * 4
    assert [c.name for c in await chosen(model="a", base_url=A, judge_model="j")] == [*"ajjj"]


async def test_an_embedded_agent_is_judged_by_similarity_and_curates_itself():
    names = [choice.name for choice in await chosen(model="local:m")]

    assert names == ["local:m", "similarity", "similarity", "local:m"]


async def test_a_key_is_inherited_only_with_its_url():
    given = {"model": "a", "base_url": A, "api_key": "k", "judge_model": "j"}

    assert keys(await chosen(**given)) == ["k"] * 4
    assert keys(await chosen(**given, judge_base_url=B)) == ["k", None, None, None]
    assert keys(await chosen(**given, judge_base_url=B, judge_api_key="j")) == [*"kjjj"]
    with pytest.raises(SetupError, match="--judge-base-url"):
        await chosen(**given, judge_api_key="j")


async def test_a_key_does_not_follow_a_flag_to_another_url(monkeypatch):
    monkeypatch.setenv("MEMEAGENT_BASE_URL", A)
    monkeypatch.setenv("MEMEAGENT_API_KEY", "k")

    assert keys(await chosen(model="a", base_url=A))[0] == "k"
    assert keys(await chosen(model="a", base_url=B))[0] is None


async def test_openais_key_goes_to_openai_alone(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "o")
    openai = "https://api.openai.com/v1"

    both = await chosen(model="a", base_url=A, judge_model="gpt-5", judge_base_url=openai)
    assert keys(both) == [None, "o", "o", "o"]
    assert (await chosen(model="local:m", judge_model="gpt-5"))[1].url == openai


def test_openais_variables_never_reach_another_server(meme, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", "canary")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: canary\nAuthorization: Bearer canary")
    with fake_models(["Hm."]) as server:
        run("explain", meme, "--base-url", server.base_url)
        assert all("canary" not in str(request.headers) for request in server.requests)
        monkeypatch.setenv("MEMEAGENT_API_KEY", "ours")
        run("explain", meme, "--base-url", server.base_url)

    assert server.chats[-1].headers["Authorization"] == "Bearer ours"


def test_a_server_with_several_models_asks_for_a_choice(meme):
    with fake_models([], models=[{"id": "one"}, {"id": "two"}]) as server:
        said = run("explain", meme, "--base-url", server.base_url, code=2).err

    assert "serves one, two. Choose with --model" in said


async def test_under_the_keys_judge_the_verifier_and_the_curator_follow_the_builder():
    given = {"model": "a", "base_url": A, "api_key": "k", "judge_model": "keys"}
    builder = {"builder_model": "b", "builder_base_url": B, "builder_api_key": "b"}

    assert [c.name for c in await chosen(**given)] == ["a", "keys", "a", "a"]
    choices = await chosen(**given, **builder, curator_model="c")
    assert [(c.name, c.url) for c in choices] == [("a", A), ("keys", None), ("b", B), ("c", B)]
    assert keys(choices) == ["k", None, "b", "b"]


async def test_a_builder_changes_no_other_role_under_a_model_judge():
    assert [c.name for c in await chosen(model="a", base_url=A, builder_model="b")] == ["a"] * 4


@pytest.mark.parametrize(
    ("role", "name"), [("verifier", "keys"), ("builder", "keys"), ("builder", "similarity")]
)
async def test_a_role_that_needs_a_model_refuses_a_judge_that_is_none(role, name):
    async with Roles(load_settings(**{f"{role}_model": name})) as roles:
        with pytest.raises(SetupError, match=f"Name a model as the {role}"):
            await roles.choice(role)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("MEMEAGENT_AGENT_API_KEY", "MEMEAGENT_API_KEY"),
        ("MEMEAGENT_KEY", "MEMEAGENT_API_KEY"),
        ("MEME_AGENT_BASEURL", "MEMEAGENT_BASE_URL"),
        ("MEMEAGENT_TEST_DATA", None),
    ],
)
def test_a_variable_that_is_nearly_a_setting_gets_a_warning(monkeypatch, caplog, name, meant):
    monkeypatch.setenv(name, "canary")

    load_settings()

    assert f"Did you mean {meant}?" in caplog.text if meant else not caplog.text
    assert "canary" not in caplog.text
