"""Checked access to a request's JSON. A null counts as absent, and unknown fields are ignored."""

from typing import Any, TypeVar

import orjson

from gateway.simulator.errors import Refusal, invalid

T = TypeVar("T")
_KIND_NAMES: dict[type, str] = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}


class Fields:
    def __init__(self, values: dict[str, Any], path: str = "") -> None:
        self.values = values
        self._path = path

    @classmethod
    def parse(cls, body: bytes) -> "Fields":
        try:
            values = orjson.loads(body)
        except orjson.JSONDecodeError as error:
            raise Refusal(400, f"The body is not valid JSON: {error}.") from None
        if not isinstance(values, dict):
            raise Refusal(400, "The body must be a JSON object.")
        return cls(values)

    def invalid(self, name: str, problem: str) -> Refusal:
        return invalid(self._path + name, problem)

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self.values.get(name)
        if value is None or isinstance(value, kind):
            return value
        raise self.invalid(name, f"must be {_KIND_NAMES[kind]}")

    def required(self, name: str, kind: type[T]) -> T:
        value = self.optional(name, kind)
        if not value:
            raise self.invalid(name, "is required and cannot be empty")
        return value

    def flag(self, name: str) -> bool:
        return bool(self.optional(name, bool))

    def integer(self, name: str, least: int, most: int) -> int | None:
        value = self.values.get(name)
        if value is None or (type(value) is int and least <= value <= most):
            return value
        raise self.invalid(name, f"must be an integer from {least} to {most}")

    def number(self, name: str, least: float, most: float) -> float | None:
        value = self.values.get(name)
        if value is None or (type(value) in (int, float) and least <= value <= most):
            return value
        raise self.invalid(name, f"must be a number from {least} to {most}")

    def child(self, name: str) -> "Fields":
        return Fields(self.optional(name, dict) or {}, f"{self._path}{name}.")

    def children(self, name: str) -> list["Fields"]:
        return [Fields(item, f"{self._path}{name}[{index}].") for index, item in enumerate(self.array(name, dict))]

    def array(self, name: str, kind: type[T]) -> list[T]:
        items = self.optional(name, list) or []
        for index, item in enumerate(items):
            if not isinstance(item, kind):
                raise self.invalid(f"{name}[{index}]", f"must be {_KIND_NAMES[kind]}")
        return items

    def text_or_parts(self, name: str) -> str | list[dict[str, Any]]:
        value = self.values.get(name)
        if isinstance(value, str):
            return value
        if value is not None and not isinstance(value, list):
            raise self.invalid(name, "must be a string or an array")
        return self.array(name, dict)

    def encoded(self, name: str) -> bytes:
        """The field as JSON, or nothing when it is absent."""
        value = self.values.get(name)
        try:
            return b"" if value is None else orjson.dumps(value)
        except orjson.JSONEncodeError:
            raise self.invalid(name, "is nested too deeply") from None
