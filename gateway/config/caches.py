"""LRU caches that hold parts of a policy. A reload empties them, so that rotated secrets do not stay in memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast
from weakref import WeakSet

Function = TypeVar("Function", bound=Callable[..., object])

_caches: WeakSet[Any] = WeakSet()


def policy_cache(size: int) -> Callable[[Function], Function]:
    """Work like `lru_cache`, for a function whose arguments or results hold a part of a policy.

    Use it for anything that holds a provider, a target, a model, a secret or a URL.
    """

    def decorate(function: Function) -> Function:
        cached = lru_cache(size)(function)
        _caches.add(cached)
        return cast("Function", cached)

    return decorate


def clear_policy_caches() -> None:
    for cached in list(_caches):
        cached.cache_clear()
