"""Who plays each role in `learn`, given the caller's model, agent, judge and curator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel

from memeagent.evaluation.judges.function import FunctionJudge, JudgeFunction
from memeagent.evaluation.judges.grade import GradeJudge
from memeagent.learning.code_digest import code_digest
from memeagent.learning.costs import Owners
from memeagent.learning.own_agent import NO_AGENT, CallersAgent, MakeAgent, OwnAgent, PlainAgent
from memeagent.models.callers import CallersModel
from memeagent.models.client import Client
from memeagent.models.defaults import code_for, stand_in_for
from memeagent.models.roles import SAMPLING_TEMPERATURE, Roles
from memeagent.settings import ROLES, Role, Settings, model_name
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.meter import Meter
from tracebuilder.toolbox import task_pictures
from tracebuilder.traces import Example, Judge

NO_JUDGE = "judge must be a chat model, or a function that scores an answer."


@dataclass(frozen=True)
class GivenRoles:
    model: BaseChatModel | None
    agent: MakeAgent | None
    judge: JudgeFunction | BaseChatModel | None
    curator: BaseChatModel | None

    def __post_init__(self) -> None:
        if not all(isinstance(one, BaseChatModel | None) for one in (self.model, self.curator)):
            raise SetupError(
                "model and curator must be LangChain chat models, with no tools bound."
            )
        if self.agent is not None and not callable(self.agent):
            raise SetupError("agent must be a function of (tools, prompt) that returns your agent.")
        if not isinstance(self.judge, BaseChatModel | None) and not callable(self.judge):
            raise SetupError(NO_JUDGE)

    def check_can_score(self) -> None:
        """Raise `SetupError` unless the caller has given something to answer, and a judge."""
        if self.judge is None:
            raise SetupError(NO_JUDGE)
        if self.model is None and self.agent is None:
            raise SetupError(NO_AGENT)

    @property
    def given_teacher(self) -> BaseChatModel | None:
        """The caller's model that curates and verifies. Without one, the settings name it."""
        judging = self.judge if isinstance(self.judge, BaseChatModel) else None
        return self.curator or judging or self.model

    @property
    def builder_role(self) -> Role:
        """The role that the builder's calls are counted under."""
        return "builder" if self.agent else "agent"

    def owners(self, settings: Settings, *, rolls_out: bool, builds: bool) -> Owners:
        """Return the roles that call a model, each with the role whose price applies."""
        if not self.given_teacher and not any(
            own.model or own.base_url for own in map(settings.of, ROLES)
        ):
            raise SetupError(
                "A model has to write the guides. Give a LangChain chat model as `model`, or an "
                "endpoint as base_url, --base-url or MEMEAGENT_BASE_URL."
            )
        teacher = stand_in_for(settings, "curator")
        if self.given_teacher:
            teacher = self._first_role_of(self.given_teacher)
        owners: dict[Role, Role] = {"curator": teacher}
        if builds:
            owners["verifier"] = teacher
        if builds or (rolls_out and not self.agent):
            owners[self.builder_role] = "agent" if self.model else teacher
        if isinstance(self.judge, BaseChatModel):
            owners["judge"] = self._first_role_of(self.judge)
        return owners

    def _first_role_of(self, model: BaseChatModel) -> Role:
        return "agent" if model is self.model else "judge" if model is self.judge else "curator"

    async def teacher(self, roles: Roles, examples: Sequence[Example]) -> Client:
        if not (given := self.given_teacher):
            return await roles.model("curator", SAMPLING_TEMPERATURE)
        # Where no task has a picture, the caller may have chosen a teacher that takes none.
        has_pictures = any(task_pictures(example.task) for example in examples)
        return CallersModel.of(given, pictures=given is self.model or has_pictures)

    def learner(self, max_rounds: int, timeout: float, **shared: Any) -> CallersAgent:
        """Return the agent that is taught. `shared` holds the fields of `CallersAgent`."""
        if self.agent:
            return OwnAgent(
                make=self.agent, timeout=timeout, code=code_digest(self.agent), **shared
            )
        if not self.model:
            return CallersAgent(**shared)
        return _plain_agent(CallersModel.of(self.model), max_rounds, **shared)

    def test_owners(self, settings: Settings, *, lacks_tools: bool) -> Owners:
        """Return the roles that a test adds, where the settings' models stand in for the caller's.

        `lacks_tools` says that the logged agent has tools which cannot be run here.
        """
        owners: dict[Role, Role] = {}
        if not self.agent:
            owners["agent"] = "agent"
            if lacks_tools:
                raise SetupError(
                    "The test runs your agent, and its logged tools cannot be run from here. "
                    "Call memeagent.learn in Python with agent, tools and test, or leave out "
                    "the test."
                )
            if not (self.model or settings.model or settings.base_url):
                raise SetupError(f"{NO_AGENT} On the command line, that is --base-url.")
        if not self.judge:
            owners["judge"] = stand_in_for(settings, "judge")
            judge = settings.of(owners["judge"])
            if code_for(settings, "judge") or not (judge.model or judge.base_url):
                raise SetupError(f"The test needs a judge. {NO_JUDGE} Or give --judge-base-url.")
        return owners

    async def test_players(
        self, roles: Roles, learner: CallersAgent, max_rounds: int, **shared: Any
    ) -> tuple[CallersAgent, Judge]:
        """Return the agent and the judge of a test. Beside logs, the settings may name them."""
        if not self.agent and not self.model:
            client = await roles.model("agent", SAMPLING_TEMPERATURE)
            learner = _plain_agent(client, max_rounds, **shared)
        if self.judge:
            return learner, self.open_judge(learner.meter)
        client = await roles.model("judge", 0)
        return learner, GradeJudge(client.model_name, learner.meter.model("judge", client))

    def open_judge(self, meter: Meter) -> Judge:
        if isinstance(self.judge, BaseChatModel):
            model = meter.model("judge", CallersModel.of(self.judge))
            return GradeJudge(model_name(self.judge), model)
        if self.judge is None:  # Logs come with their scores, so this one is never asked.
            return FunctionJudge("the logs", lambda question, answer, reference: None, meter)
        return FunctionJudge(model_name(self.judge), self.judge, meter, code_digest(self.judge))


def _plain_agent(client: Client, max_rounds: int, **shared: Any) -> PlainAgent:
    return PlainAgent(
        client=client,
        model_name=client.model_name,
        profile=client.profile,
        max_rounds=max_rounds,
        **shared,
    )
