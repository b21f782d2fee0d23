"""The experiment's two models: the agent, and one teacher that builds, verifies and curates."""

from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.outputs import LLMResult
from langchain_openai import ChatOpenAI
from openai import APIError, BadRequestError

from memeagent.settings import DECIDING_SETTINGS, Role, Settings, load_settings, prefix_of
from tracebuilder.runtime.budget import Usage, charge_extra
from tracebuilder.runtime.errors import CallFailed, RoleFailed, SetupError, described

_REPLY_TOKENS = 512


def _name_of(role: Role) -> str:
    """Return the name of a role's model. It must have been given, since no default would do."""
    own, prefix = load_settings().of(role), f"MEMEAGENT_{prefix_of(role).upper()}"
    if not (own.model and own.base_url):
        raise SetupError(f"This step needs the {role}. Set {prefix}BASE_URL and {prefix}MODEL.")
    return own.model


def agent_conditions() -> dict[str, Any]:
    """Return what decides the agent's answers, and so has to be the same for every arm."""
    names = {*DECIDING_SETTINGS, "max_rounds", "max_reply_tokens", "web"} - {"temperature"}
    return {"agent": _name_of("agent"), **load_settings().model_dump(mode="json", include=names)}


def teacher_conditions() -> dict[str, Any]:
    return {"teacher": _name_of("curator")}


def teacher(run: str) -> dict[str, Any]:
    """Return settings that give the curator's model the other roles, which the agent would take.

    `{run}` in its name is filled in, so that a relay can give each run a teacher of its own.
    """
    curator = dict(load_settings().of("curator"))
    curator["model"] = curator["model"].replace("{run}", run)
    roles = ("curator", "builder", "verifier")
    return {f"{role}_{name}": curator[name] for role in roles for name in curator}


class _Tokens(AsyncCallbackHandler):
    """Charges an agent's tokens to the run that teaches it, which cannot see its calls."""

    raise_error = True

    async def on_llm_end(self, response: LLMResult, **more: Any) -> None:
        usage = (response.llm_output or {}).get("token_usage") or {}
        charge_extra(Usage(**{n: usage.get(n, 0) for n in ("prompt_tokens", "completion_tokens")}))


def chat(settings: Settings, temperature: float = 0) -> ChatOpenAI:
    """Return the agent's model for LangChain. It makes one call a turn, as a trace counts them."""
    return ChatOpenAI(
        model=settings.model,
        base_url=settings.base_url,
        api_key=settings.api_key or "none",
        temperature=temperature,
        max_tokens=settings.max_reply_tokens or _REPLY_TOKENS,
        timeout=settings.timeout,
        max_retries=settings.retries,
        use_responses_api=False,
        model_kwargs={"parallel_tool_calls": False},
        callbacks=[_Tokens()],
    )


async def ask(agent: Any, question: Any) -> str:
    """Return a LangChain agent's answer. A server's failure is no score."""
    try:
        state = await agent.ainvoke({"messages": [HumanMessage(question)]})
    except BadRequestError as error:
        raise CallFailed(described(error)) from error
    except APIError as error:
        cause = described(error).rstrip(".")
        raise RoleFailed(f"The agent failed. {cause}. The same command resumes.") from error
    return str(state["messages"][-1].text)
