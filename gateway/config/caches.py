"""Caches whose keys or values are parts of a policy. They are emptied after a reload, so that its old secrets go."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakSet

Function = TypeVar("Function", bound=Callable[..., object])

_caches: WeakSet[Any] = WeakSet()


def policy_cache(size: int) -> Callable[[Function], Function]:
    """Use this in place of `lru_cache` for whatever holds a provider, a target, a model, a secret or a URL."""

    def decorate(function: Function) -> Function:
        cached = lru_cache(size)(function)
        _caches.add(cached)
        return cast("Function", cached)

    return decorate


def clear_policy_caches() -> None:
    for cached in list(_caches):
        cached.cache_clear()
