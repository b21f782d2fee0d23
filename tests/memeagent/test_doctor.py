from tests.fakes.commands import run
from tests.fakes.models import calls, error, fake_models
from tests.fakes.tavily import KEY


def sound(chat):
    if chat.tools:
        return calls(("look_up", {"word": "meme"}))
    return "Green." if chat.pictures else {"total": 5}


def doctor(script, *more, code):
    with fake_models(script) as server:
        return run("doctor", "--base-url", server.base_url, *more, code=code), server.chats


def test_a_sound_set_up_passes_and_each_check_is_paid_for_once(web, meme, quick_embedders):
    run("library", "add", meme)
    ran, chats = doctor(sound, "--json", code=0)

    assert {check["status"] for check in ran.json["checks"]} == {"ok"}
    subjects = {check["subject"].split()[0] for check in ran.json["checks"]}
    assert subjects == {"agent", "judge", "verifier", "curator", "guides", "library", "tavily"}
    assert (len(chats), len(web.requests)) == (3, 1)


def test_a_model_that_only_chats_gets_three_remedies():
    ran, _ = doctor(["I am a language model."], code=1)

    for remedy in ("Use a vision model", "--tool-call-parser hermes", "use a stronger model"):
        assert remedy in ran.out


def test_one_failing_role_or_provider_does_not_hide_the_others(web, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", KEY + "x")
    refuses_judge = lambda c: error(401, "No") if c.body["model"] == "j" else sound(c)  # noqa: E731
    ran, _ = doctor(refuses_judge, "--judge-model", "j", "--library", "nowhere", code=1)

    assert "ok    agent (fake-vl): calls tools" in ran.out
    for failing in ("FAIL  judge (j)", "MEMEAGENT_API_KEY", "FAIL  library", "FAIL  tavily"):
        assert failing in ran.out
    assert KEY not in ran.out + ran.err


def test_a_model_without_vision_is_a_note_and_no_failure():
    def blind(chat):
        return error(400, "This is not a multimodal model") if chat.urls else sound(chat)

    assert "note  agent (fake-vl): takes no pictures" in doctor(blind, code=0)[0].out
    assert not any(chat.urls for chat in doctor(sound, "--text-only", code=0)[1])


def test_a_builder_is_checked_and_the_keys_judge_is_not_called(monkeypatch):
    monkeypatch.setenv("MEMEAGENT_BUILDER_MODEL", "b")
    ran, chats = doctor(sound, "--judge-model", "keys", code=0)

    assert "ok    builder (b): calls tools" in ran.out
    assert {chat.body["model"] for chat in chats} == {"fake-vl", "b"}


def test_a_small_context_window_is_pointed_out():
    with fake_models(sound, models=[{"id": "q", "owned_by": "library"}]) as server:
        assert "OLLAMA_CONTEXT_LENGTH" in run("doctor", "--base-url", server.base_url).out
