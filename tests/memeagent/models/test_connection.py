"""Headers, body fields, Azure's addresses and private certificates."""

import json
import ssl
from pathlib import Path

import pytest
import trustme

import memeagent
from tests.fakes.commands import run
from tests.fakes.http import serve
from tests.fakes.models import completion, error, fake_models

SECRET = "canary-secret-123"
ANSWER = '{"explanation": "A joke."}'
DEPLOYMENT = "/openai/deployments/my-gpt"


def test_the_sdks_headers_from_the_environment_go_nowhere(meme, monkeypatch):
    for name in ("ORG_ID", "PROJECT_ID", "API_KEY", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", SECRET)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: {SECRET}\nAuthorization: Bearer {SECRET}")
    with fake_models([ANSWER]) as server:
        memeagent.explain(meme, base_url=server.base_url)

    assert server.chats and all(SECRET not in str(request.headers) for request in server.requests)


def test_extra_headers_and_fields_are_sent_and_an_echo_of_a_header_is_hidden(meme, monkeypatch):
    monkeypatch.setenv("MEMEAGENT_EXTRA_HEADERS", json.dumps({"X-Gateway": f"Bearer {SECRET}"}))
    body = '{"chat_template_kwargs": {"enable_thinking": false}, "stream": false}'
    with fake_models([error(401, f"Unknown token {SECRET}")]) as server:
        ran = run("explain", meme, "--base-url", server.base_url, "--extra-body", body, code=1)

    (chat,) = server.chats
    assert chat.headers["X-Gateway"] == f"Bearer {SECRET}"
    assert chat.body["chat_template_kwargs"] == {"enable_thinking": False}
    assert not chat.body["stream"] and "stream_options" not in chat.body
    assert "Unknown token" in ran.err and SECRET not in ran.err + ran.out


def test_headers_and_fields_follow_a_role_only_to_the_same_server(world):
    Path("memeagent.toml").write_text(
        f'extra_headers = {{X-Gateway = "{SECRET}"}}\n'
        "extra_body = {seed = 1}\ncurator_extra_body = {seed = 2}"
    )
    with fake_models(world) as other:
        world.adapt("--verifier-base-url", other.base_url)

    sent = {(c.kind, c.headers["X-Gateway"], c.body["seed"]) for c in world.server.chats}
    assert {("rollout", SECRET, 1), ("Scores", SECRET, 1), ("Lesson", SECRET, 2)} <= sent
    assert other.chats and not any(
        "X-Gateway" in c.headers or "seed" in c.body for c in other.chats
    )
    assert SECRET not in "".join(p.read_text("latin-1") for p in world.folder.glob("learned*/*.*"))


def test_headers_that_were_set_beside_a_url_do_not_follow_a_flag_to_another(meme):
    Path("memeagent.toml").write_text(
        f'base_url = "http://127.0.0.1:1/v1"\nextra_headers = {{X-Gateway = "{SECRET}"}}'
    )
    with fake_models([ANSWER]) as server:
        assert "not sent" in run("explain", meme, "--base-url", server.base_url).err

    assert "X-Gateway" not in server.chats[0].headers


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"extra_headers": f"X-Gateway: {SECRET}"}, "extra_headers.*a JSON object"),
        ({"extra_headers": {"X-Gateway": f"{SECRET}\r\nHost: x"}}, "extra_headers.*one line"),
        ({"judge_extra_headers": {"X Gateway": SECRET}}, "judge_extra_headers"),
        ({"extra_body": "[1]"}, "extra_body"),
        ({"extra_body": {"max_tokens": 9}}, "leave out max_tokens"),
        ({"base_url": f"https://host{DEPLOYMENT}?api-version=1&api-key={SECRET}"}, "keep keys out"),
        ({"base_url": "https://127.0.0.1:1/v1", "ca_bundle": "absent.pem"}, "absent.pem.*PEM"),
    ],
)
def test_a_faulty_setting_is_named_without_its_secret(meme, setting, said):
    with pytest.raises(memeagent.SetupError, match=said) as raised:
        memeagent.explain(meme, **setting)
    assert SECRET not in str(raised.value)


def azure(request):
    asked = (request.method, request.path, request.query)
    if asked != ("POST", f"{DEPLOYMENT}/chat/completions", {"api-version": "2024-10-21"}):
        return error(404, "Resource not found", code="404")
    sound = request.headers["api-key"] == SECRET and "Authorization" not in request.headers
    return completion(ANSWER) if sound else error(401, "Access denied")


@pytest.mark.parametrize("end", ["", "/", "/chat/completions"])
@pytest.mark.parametrize("model", [None, "gpt-4o"])
def test_an_azure_deployment_is_called_as_azure_wants(meme, end, model):
    with serve(azure) as server:
        url = f"{server.url}{DEPLOYMENT}{end}?api-version=2024-10-21"
        answer = memeagent.explain(meme, base_url=url, model=model, api_key=SECRET)

    assert (answer.explanation, answer.model) == ("A joke.", model or "my-gpt")


def test_a_private_certificate_stops_at_once_until_its_authority_is_named(meme):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("company.pem")
    with serve(lambda request: completion(ANSWER), tls) as server:
        settings = {"base_url": f"{server.url}/v1", "model": "m"}
        with pytest.raises(memeagent.RoleFailed, match=r"certificate.*ca_bundle.*SSL_CERT_FILE"):
            memeagent.explain(meme, **settings)
        assert not server.requests
        assert memeagent.explain(meme, ca_bundle="company.pem", **settings).explanation == "A joke."
