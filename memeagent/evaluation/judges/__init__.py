"""The judges, one in each file, and turning a name from the settings into one."""

from memeagent.evaluation.judges import similarity
from memeagent.evaluation.judges.keys import KeysJudge
from memeagent.evaluation.judges.model import ModelJudge
from memeagent.evaluation.judges.similarity import SimilarityJudge
from memeagent.models.defaults import code_for
from memeagent.models.roles import Choice, Roles
from memeagent.settings import Settings
from tooling.embedders import sentence_encoder
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Judge
from tracebuilder.verifier import ModelVerifier, Verifier

_BY_NAME: dict[str | None, Judge] = {
    judge.name: judge for judge in (KeysJudge(), SimilarityJudge())
}

GivenJudge = Judge | str | None
"""A judge, or the name of the model that judges. None is the judge role's default model."""


def judge_named(settings: Settings, name: GivenJudge = None) -> GivenJudge:
    """Return the judge if this name, or else the settings, mean code. Otherwise return the name."""
    if name is None or isinstance(name, str):
        name = name or code_for(settings, "judge") or settings.of("judge").model
        return _BY_NAME.get(name, name)
    return name


async def choose_judge(roles: Roles, given: GivenJudge) -> Judge | Choice:
    """Return the judge itself if it is code, and otherwise the model that will judge."""
    if given is None or isinstance(given, str):
        return await roles.choose("judge", given)
    if given.is_proxy:
        sentence_encoder()  # This says now if the extra is missing.
    return given


async def open_judge(
    roles: Roles, meter: Meter, chosen: Judge | Choice, role: str = "judge"
) -> Judge:
    """Return the judge. If it is a model, its calls are counted under `role`."""
    if not isinstance(chosen, Choice):
        return chosen
    return ModelJudge(chosen.name, meter.model(role, await roles.model("judge", 0, chosen)))


async def open_verifier(roles: Roles, meter: Meter) -> Verifier:
    if code_for(roles.settings, "verifier"):
        sentence_encoder()
        return similarity.verify
    return ModelVerifier(meter.model("verifier", await roles.model("verifier", 0)))
