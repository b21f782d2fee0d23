"""The judge of detection: whether a ruling agrees with the meme's label."""

from dataclasses import dataclass

from memeagent.agent.agent import LABELS_FOR
from memeagent.datasets import Meme
from memeagent.detection.policies import Policy, label_of
from memeagent.detection.ruling import parse_ruling
from memeagent.evaluation import FULL_MARKS
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.traces import Example, Verdict


@dataclass(frozen=True)
class LabelJudge:
    """A judge that gives full marks or none. An answer of "unsure" is left unscored."""

    policy: Policy
    parts = ("label",)
    is_proxy = False

    @property
    def name(self) -> str:
        return LABELS_FOR + self.policy.name

    def reference(self, meme: Meme) -> str:
        """Return a meme's label in words, as this judge and the other teachers read it."""
        verdict = "Yes. The meme is" if label_of(meme, self.policy) else "No. The meme is not"
        note = f" The reviewer's note: {meme.note}" if meme.note else ""
        return f"{verdict} {self.policy.adjective}.{note}"

    async def __call__(self, example: Example, answer: str) -> Verdict:
        try:
            label = parse_ruling(answer).label
        except ReplyError as error:
            return Verdict(scores={"label": 0}, feedback=str(error))
        if label is None:
            raise ReplyError("The agent could not decide.")
        right, _, reason = example.reference.partition(". ")
        if bool(label) == (right == "Yes"):
            return Verdict(scores={"label": FULL_MARKS}, feedback=f"Right. {reason}")
        return Verdict(scores={"label": 0}, feedback=f"Wrong. {reason}")
