"""Knowing a full context from what an error speaks of, since every server words it differently."""

import re

_PROMPT = r"\b(context|ctx|prompt|input|conversation|history|messages|sequence)|上下文|输入|提示"
_SIZE = r"token|length|\blong(er)?\b|\bsize|window|\blarge|\bbig|\bfull\b|overflow|\bfit|长|令牌"
_EXCESS = (
    r"exceed|\btoo\b|\bthan\b|\bmax|limit|\bover|beyond|\bup to|\bonly\b|at most|reduce|shorten"
    r"|range|\bfull\b|\bfit|enough|[<>]|超|过长|太长|最大"
)
_RATE = (
    r"rate.?limit|(\bper |/)(sec|min|hour|day)|\btp[md]\b|quota|throttl|\bwait|try again (in|later)"
)
_PICTURE = r"image|picture|pixel"
_REPLY_LIMIT = re.compile(r"max_\w*tokens|(completion|output) tokens")
_NOT_ABOUT_THE_REQUEST = (401, 402, 403, 404, 429)

_STATED_SIZE = re.compile(r"""n_ctx["']?:\s*(\d+)|(?:context|model) length (?:is|of) (\d+)""")
_LARGE_NUMBER = re.compile(r"(?<![\w.-])\d{4,8}(?![\w-])")
_SMALLEST_CONTEXT = 2048


def is_overflow(status: int, message: str) -> bool:
    """Whether an error speaks of the prompt, of a size, and of an excess.

    A limit on tokens by the minute, on the reply, or on one picture's size is another matter.
    """
    text = _REPLY_LIMIT.sub("", message[:600].lower()).replace("_", " ")

    def speaks_of(subject: str) -> bool:
        return bool(re.search(subject, text))

    if speaks_of(_RATE) or (speaks_of(_PICTURE) and not speaks_of("token|context")):
        return False
    # Under some statuses, a token is a key or a unit of the account's allowance.
    counts_tokens = speaks_of(r"\btokens?\b") and status not in _NOT_ABOUT_THE_REQUEST
    return (speaks_of(_PROMPT) or counts_tokens) and speaks_of(_SIZE) and speaks_of(_EXCESS)


def context_size_in(message: str, body: str) -> int | None:
    """Return the context size that an overflow's error names, or None if that is not clear.

    Where the message has just two large numbers, they are the prompt's size and the context's.
    """
    if stated := _STATED_SIZE.search(body):
        return int(stated[1] or stated[2])
    numbers = sorted(map(int, _LARGE_NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", message))))
    if len(numbers) != 2 or "token" not in message or _REPLY_LIMIT.search(message):
        return None
    return numbers[0] if numbers[0] >= _SMALLEST_CONTEXT else None
