"""Who plays a role that was given no model. All of this follows from the settings alone."""

from memeagent.models.local.embedded import PREFIX
from memeagent.settings import ROLES, Role, Settings

SIMILARITY = "similarity"
KEYS = "keys"
"""With `SIMILARITY`, the judges that are code. The settings name them in place of a model."""


def parent_of(settings: Settings, role: Role) -> Role:
    """Return the role from which this one takes whatever it was not given."""
    if role in ("judge", "builder"):
        return "agent"
    return "builder" if settings.of("judge").model == KEYS else "judge"


def stand_in_for(settings: Settings, role: Role) -> Role:
    """Return the role whose model or code this one uses, which may be itself."""
    own = settings.of(role).model or settings.of(role).base_url
    if own or role == "agent" or (role == "judge" and _judges_by_similarity(settings)):
        return role
    if role == "curator" and _judges_by_similarity(settings):
        return stand_in_for(settings, "builder")
    return stand_in_for(settings, parent_of(settings, role))


def roles_in_use(settings: Settings) -> tuple[Role, ...]:
    """Return the roles of `adapt`. The builder is among them only if it has a model of its own."""
    return (*ROLES, "builder") if stand_in_for(settings, "builder") == "builder" else ROLES


def code_for(settings: Settings, role: Role) -> str | None:
    """Return the name of the code that plays this role, or None if a model does."""
    owner = stand_in_for(settings, role)
    name = settings.of(owner).model
    if role == "judge" and name == KEYS:
        return KEYS
    by_similarity = name == SIMILARITY or (owner == "judge" and _judges_by_similarity(settings))
    return SIMILARITY if by_similarity and role in ("judge", "verifier") else None


def agent_is_embedded(settings: Settings) -> bool:
    return settings.model.startswith(PREFIX) if settings.model else not settings.base_url


def default_concurrency(settings: Settings) -> int:
    return settings.concurrency or (1 if agent_is_embedded(settings) else 8)


def _judges_by_similarity(settings: Settings) -> bool:
    judge = settings.of("judge")
    if judge.model or judge.base_url:
        return judge.model == SIMILARITY
    return agent_is_embedded(settings)
