"""A digest of what a caller's function does, so that a changed one is not replayed."""

import dis
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

from guides.run.folder import digest

_SCALARS = (str, bytes, int, float, PurePath, type(None))
_WRITES = {"STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_SUBSCR"}
_ADDS = {"append", "add", "extend", "update", "setdefault", "pop"}


def code_digest(function: object) -> str:
    """Return a digest of a function's code, of its helpers' in the same module, and of their data.

    What the function itself writes to, such as a counter or a cache, is left out.
    """
    return digest(_Reader().callable(function))


class _Reader:
    def __init__(self) -> None:
        self._seen: set[int] = set()

    def callable(self, given: Any) -> Any:
        if isinstance(given, partial):
            return [self.callable(given.func), self.value([given.args, given.keywords], None)]
        if inspect.ismethod(given) and isinstance(given.__func__, FunctionType):
            return self.function(given.__func__, given.__self__)
        if isinstance(given, FunctionType):
            return self.function(given)
        if hasattr(given, "__wrapped__"):
            return self.callable(given.__wrapped__)
        if isinstance(call := type(given).__call__, FunctionType):
            return self.function(call, given)
        return getattr(given, "__name__", type(given).__name__)

    def function(self, function: FunctionType, owner: object = None) -> Any:
        if id(function) in self._seen:
            return None
        self._seen.add(id(function))
        codes = list(_with_inner(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        names = {name for code in codes for name in code.co_names}
        known = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        for name in () if owner is None else names:
            member = inspect.getattr_static(owner, name, None)
            is_method = isinstance(member, FunctionType)
            known[f".{name}"] = MethodType(member, owner) if is_method else member
        known |= _closure(function)
        written = {step.argval for step in steps if step.opname in _WRITES}
        keeps_state = None in written or bool(names & _ADDS)
        data = {
            name: self.value(value, function.__module__)
            for name, value in sorted(known.items())
            if name.lstrip(".") not in written
            and not (keeps_state and isinstance(value, list | dict | set))
        }
        constants = [one for code in codes for one in code.co_consts]
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [
            [[code.co_code.hex(), code.co_names] for code in codes],
            self.value([constants, defaults], function.__module__),
            data,
        ]

    def value(self, value: Any, module: str | None) -> Any:
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        if isinstance(value, partial):
            return self.callable(value)
        if inspect.isroutine(value) or hasattr(type(value), "cache_info"):
            is_own = module in (None, getattr(value, "__module__", None))
            return self.callable(value) if is_own else getattr(value, "__name__", "")
        if not isinstance(value, list | tuple | dict | set | frozenset):
            return type(value).__name__
        if isinstance(value, list | dict):
            if id(value) in self._seen:
                return None
            self._seen.add(id(value))
        items = [self.value(item, module) for item in _items(value)]
        self._seen.discard(id(value))
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items


def _items(container: Any) -> list[Any]:
    return list(container.items() if isinstance(container, dict) else container)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _closure(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found
