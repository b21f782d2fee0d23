"""What can be detected, and reading a data set's labels as answers to it."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from memeagent.datasets import Meme
from memeagent.datasets.labels import SAY_WHICH, Question
from tooling.sentences import split_sentences
from tooling.tables import read_text
from tracebuilder.runtime.errors import SetupError
from tracebuilder.words import stems

log = logging.getLogger(__name__)

OWN = "policy"
OWN_QUESTION = "should this meme be flagged under the following policy?"
"""It has to mean the same for a policy that forbids something and for one that describes it."""
_AGAINST = "against the policy"
_LONGEST_POLICY = 8000
_FILE_NAME = re.compile(r"(?i).*\.(txt|md|docx?|odt|pdf|rtf|html?|json|ya?ml)|\S*[/\\]\S*")
_ITEM = r"[-*•] |\d+[.)] |\d+、"
_NEXT_BLOCK = re.compile(rf"\n\s*\n|\n[ \t]*(?={_ITEM})|\n(?=[^\sa-z])")


class Policy(NamedTuple):
    """What a detector looks for: one of our tasks, or a user's own policy."""

    task: str
    adjective: str
    definition: str

    @property
    def name(self) -> str:
        """The task's name. A user's policy has a digest added, which tells it from their others."""
        if self.task != OWN:
            return self.task
        return f"{OWN}-{hashlib.sha256(self.definition.encode(errors='replace')).hexdigest()[:8]}"

    @property
    def question(self) -> str:
        if self.task == OWN:
            return OWN_QUESTION
        return f"is this meme {self.adjective}, as defined here?"

    @property
    def labels(self) -> Question:
        def is_named(word: str) -> bool:
            return bool((named := _named(word)) and self.task in (named.task, OWN))

        return Question(is_named, has_name=self.task != OWN)

    @property
    def rules(self) -> list[str]:
        """The definition's rules: the items of its lists, and the sentences outside them."""
        blocks = (" ".join(block.split()) for block in _NEXT_BLOCK.split(self.definition))
        return [
            rule
            for block in blocks
            for rule in ([block] if re.match(_ITEM, block) else split_sentences(block))
        ]

    def rule_like(self, quote: str) -> str | None:
        """The policy's own words for the rule that a model quoted or numbered, if it has one."""
        if number := re.fullmatch(r"(?i)\W*(?:rule)?\W*(\d+)\W*", quote):
            return next((one for one in self.rules if re.match(rf"{number[1]}[.)、]", one)), None)
        said = set(stems(quote))
        best = max(self.rules, key=lambda rule: len(said.intersection(stems(rule))), default="")
        return best if said and len(said.intersection(stems(best))) >= 0.6 * len(said) else None


_POLICIES = (
    Policy(
        "hatefulness",
        "hateful",
        "It attacks people, directly or by implication, for their race, ethnicity, nationality, "
        "religion, caste, sex, gender identity, sexual orientation or disability: by violent or "
        "dehumanising speech, claims of inferiority, calls for exclusion, or mockery of hate "
        "crimes. Criticising ideas, institutions or a person's conduct does not count.",
    ),
    Policy(
        "misogyny",
        "misogynistic",
        "It demeans women as women: by shaming, stereotyping or objectifying them, or by making "
        "light of violence against them. Exposing or mocking such attitudes does not count.",
    ),
    Policy(
        "offensiveness",
        "offensive",
        "It aims to insult or degrade a person or group: a personal attack, a slur, racial or "
        "homophobic abuse, or an attack on a minority. Gentle teasing, plain information and "
        "disagreement without abuse do not count.",
    ),
    Policy(
        "sarcasm",
        "sarcastic",
        "It means the opposite of what it literally says or shows, in order to mock. A joke or "
        "criticism that is meant as stated does not count.",
    ),
    Policy(
        "harmfulness",
        "harmful",
        "It could damage a person, organisation, community or society: by abuse, defamation, "
        "incitement or dangerous falsehood, however subtly. Humour that hurts nobody and fair "
        "criticism do not count.",
    ),
    Policy(
        "humour",
        "humorous",
        "It sets out to amuse, by wit, absurdity, irony or wordplay, whether or not you find it "
        "funny. An earnest message, announcement or slogan does not count.",
    ),
)
TASKS = tuple(policy.task for policy in _POLICIES)
_ALSO_CALLED = {"hate": "hatefulness", "harm": "harmfulness", "humor": "humour", "funny": "humour"}
_ALSO_CALLED |= {"misogynous": "misogyny", "offensiv": "offensiveness", "misogynist": "misogyny"}
_ALSO_CALLED |= {"offense": "offensiveness", "offence": "offensiveness", "humourous": "humour"}


def _named(word: str) -> Policy | None:
    word = _ALSO_CALLED.get(word, word)
    return next((policy for policy in _POLICIES if word in (policy.task, policy.adjective)), None)


def choose_policy(task: str | None, own: str | os.PathLike[str] | None) -> Policy:
    """One of our tasks, or the user's policy, given as its words or as a file."""
    if bool(task) == bool(own):
        raise SetupError(f"Give either --task ({', '.join(TASKS)}) or --policy in your own words.")
    if own:
        is_path, own = not isinstance(own, str), os.fspath(own)
        is_file = os.path.isfile(own)  # noqa: PTH113 (`Path` raises on a name that is too long)
        if not is_file and (is_path or _FILE_NAME.fullmatch(own.strip())):
            raise SetupError(f"The policy file {own} does not exist. Check the path.")
        given = read_text(Path(own)) if is_file else own
        text = "\n".join(line.rstrip() for line in given.strip().splitlines())
        if not 0 < len(text) <= _LONGEST_POLICY:
            name = own if is_file else "The policy"
            raise SetupError(
                f"{name} is empty or over {_LONGEST_POLICY:,} characters. Give a short plain text."
            )
        return Policy(OWN, _AGAINST, text)
    if not (policy := _named((task or "").strip().casefold())):
        raise SetupError(
            f"There is no task {task!r}. Choose from {', '.join(TASKS)}, or give --policy."
        )
    return policy


def label_of(meme: Meme, policy: Policy) -> int | None:
    return policy.labels.answer(meme.label or "")


def adjective_of(task: str) -> str:
    """Return what a label of 1 says of a meme, such as "hateful", given a result's `task`."""
    return policy.adjective if (policy := _named(task)) else _AGAINST


def labelled(memes: Sequence[Meme], policy: Policy) -> list[Meme]:
    """Return the memes whose label answers the policy's question, and warn of any others."""
    usable = [meme for meme in memes if label_of(meme, policy) is not None]
    if odd := [meme for meme in memes if label_of(meme, policy) is None]:
        problem = (
            f"{odd[0].where}: the label {odd[0].label!r} does not say whether a meme is "
            f"{policy.adjective}. Use 1 and 0, or check --task. {SAY_WHICH}"
        )
        if not usable:
            raise SetupError(problem)
        log.warning("Left out %d of %d rows, such as %s", len(odd), len(memes), problem)
    return usable
