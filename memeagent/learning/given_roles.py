"""Who plays each role in `learn`, given the caller's model, agent, judge and curator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel

from memeagent.evaluation.judges.function import FunctionJudge, JudgeFunction
from memeagent.evaluation.judges.grade import GradeJudge
from memeagent.learning.code_digest import code_digest
from memeagent.learning.costs import Owners
from memeagent.learning.own_agent import CallersAgent, MakeAgent, OwnAgent, PlainAgent
from memeagent.learning.plan import Plan
from memeagent.models.callers import CallersModel
from memeagent.models.client import Client
from memeagent.models.defaults import stand_in_for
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

    def learner(self, plan: Plan, timeout: float, **shared: Any) -> CallersAgent:
        """Return the agent that is taught. `shared` holds the fields of `CallersAgent`."""
        if self.agent:
            return OwnAgent(
                make=self.agent, timeout=timeout, code=code_digest(self.agent), **shared
            )
        if not self.model:
            return CallersAgent(**shared)
        client = CallersModel.of(self.model)
        return PlainAgent(
            client=client,
            model_name=client.model_name,
            profile=client.profile,
            max_rounds=plan.options.max_rounds,
            **shared,
        )

    def open_judge(self, meter: Meter) -> Judge:
        if isinstance(self.judge, BaseChatModel):
            model = meter.model("judge", CallersModel.of(self.judge))
            return GradeJudge(model_name(self.judge), model)
        if self.judge is None:  # Logs come with their scores, so this one is never asked.
            return FunctionJudge("the logs", lambda question, answer, reference: None, meter)
        return FunctionJudge(model_name(self.judge), self.judge, meter, code_digest(self.judge))
