"""Jinja, restricted so that it is safe to render on the event loop with values that a caller chose.

No filter, test or operator here lets one value multiply the size or the cost of another.
"""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from time import thread_time
from typing import Any, NoReturn

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, filters, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.rules.prompts.templates.errors import BadTemplate, BadVariables

MAX_CHARACTERS = 8_000_000
MAX_LOOP_STEPS = 10_000
_MAX_CPU_SECONDS = 0.5
_STEPS, _AS_TEXT = "loop steps", "as text"  # internal filters, whose names a template cannot write
_REFUSED: dict[type[nodes.Node], str] = {
    **dict.fromkeys((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends, nodes.Block), "use another file"),
    **dict.fromkeys((nodes.Call, nodes.Macro, nodes.CallBlock), "call a function or a method"),
    **dict.fromkeys((nodes.Mul, nodes.Pow, nodes.Mod), "use *, ** or %"),
    **dict.fromkeys((nodes.AssignBlock, nodes.FilterBlock), "capture its own output"),
}


def _too_many() -> BadVariables:
    return BadVariables(f"takes at most {MAX_LOOP_STEPS:,} items from lists")


def _too_long() -> BadVariables:
    return BadVariables(f"would be over {MAX_CHARACTERS:,} characters long")


def _as_text(value: Any) -> str:
    if type(value) is Undefined:  # the result of an inline `if` with no `else`, not a missing variable
        return ""
    return value if isinstance(value, str) else _json(value)


def _items_of(values: Any) -> Iterator[Any]:
    if isinstance(values, str):
        raise BadVariables("needs a list where a variable is text")
    for count, value in enumerate(values):
        if count == MAX_LOOP_STEPS:
            raise _too_many()
        yield value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_not_json)


def _not_json(value: object) -> NoReturn:
    if isinstance(value, Undefined):
        str(value)  # A missing variable raises UndefinedError here, which names it.
    raise TypeError


def _join(values: Any, separator: Any = "") -> str:
    texts = [_as_text(value) for value in _items_of(values)]
    if len(texts) * len(separator) > MAX_CHARACTERS:
        raise _too_long()
    return str.join(separator, texts)


def _of_text(change: Callable[[str], str]) -> Callable[[Any], str]:
    return lambda value: change(_as_text(value))


def _is_multiple(value: Any, of: Any) -> bool:
    # Adding 0 rejects a string, for which `%` would be formatting and could allocate gigabytes.
    return bool((value + 0) % of == 0)


_FILTERS: dict[str, Callable[..., Any]] = {
    **{name: filters.FILTERS[name] for name in ("default", "first", "float", "int", "items", "last", "length")},
    "capitalize": _of_text(str.capitalize),
    "lower": _of_text(str.lower),
    "upper": _of_text(str.upper),
    "trim": _of_text(str.strip),
    "tojson": _json,
    "join": _join,
}
# These replace Jinja's own tests that use `%`.
_TESTS: dict[str, Callable[..., Any]] = {
    "divisibleby": _is_multiple,
    "even": lambda value: _is_multiple(value, 2),
    "odd": lambda value: _is_multiple(value + 1, 2),
}


class _MissingVariable(StrictUndefined):
    """Replaces Jinja's message for an undefined value with one that fits `BadVariables`."""

    __slots__ = ()

    def __init__(self, hint: str | None = None, name: Any = None, **others: Any) -> None:
        if name is None:
            hint = "needs the first or last item of a list that is empty"
        else:
            hint = f"needs the variable `{str(name)[:64]}`"
        super().__init__(hint, name=name, **others)


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        # A caller's value has only its JSON members, so `order.items` is never a method.
        if type(obj) not in (dict, list, str, int, bool) and not isinstance(obj, float):
            return super().getitem(obj, argument)
        try:
            found = obj[argument]
        except (LookupError, TypeError):
            found = None
        return self.undefined(name=argument) if found is None else found


@pass_context
def _counted(context: Context, values: Any) -> Iterator[Any]:
    """Wrap a loop's iterable, so that each item uses one of the steps that a rendering is allowed."""
    steps = context[_STEPS]
    for value in _items_of(values):
        next(steps)
        yield value


def _steps() -> Iterator[None]:
    """Yield once for each allowed loop step. CPU time is limited too, since a step may search or copy a long value."""
    until = thread_time() + _MAX_CPU_SECONDS
    for _ in range(MAX_LOOP_STEPS):
        if thread_time() > until:
            raise BadVariables("takes too long to fill in with lists and texts of this size")
        yield
    raise _too_many()


# `{#` opens an anchor in Markdown, so Jinja's comments get delimiters that no text contains.
_SANDBOX = _Sandbox(
    undefined=_MissingVariable,
    finalize=_as_text,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
    comment_start_string="\0{#",
    comment_end_string="#}\0",
)
_SANDBOX.globals.clear()
_SANDBOX.filters = _FILTERS | {_STEPS: _counted, _AS_TEXT: _as_text}
_SANDBOX.tests.update(_TESTS)


def compile_in_sandbox(text: str) -> Callable[[Mapping[str, Any]], str]:
    """Return a function that renders the text within the limits on size, steps and time."""
    try:
        template = _SANDBOX.from_string(_checked(_SANDBOX.parse(text)))
    except TemplateSyntaxError as error:
        fix = "Write a variable as {{ name }}, and put a literal {{ or {% between {% raw %} and {% endraw %}."
        raise BadTemplate(f"{str(error.message).rstrip('.')}. {fix}", error.lineno) from None
    except (RecursionError, SyntaxError):
        raise BadTemplate("It is nested too deeply. Flatten it.", 1) from None

    def render(variables: Mapping[str, Any]) -> str:
        values = {name: value for name, value in variables.items() if value is not None}
        values[_STEPS] = _steps()
        pieces, size = [], 0
        try:
            for piece in template.root_render_func(template.new_context(values, shared=True)):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_CHARACTERS:
                    raise _too_long()
        except UndefinedError as error:
            raise BadVariables(error.message) from None
        except BadVariables:
            raise
        except (TypeError, ValueError, ArithmeticError, LookupError, RecursionError):
            raise BadVariables("got a variable of the wrong type, such as a number for a list") from None
        return "".join(pieces)

    return render


def _checked(tree: nodes.Template) -> nodes.Template:
    """Reject the constructs that a prompt may not use, and add the internal filters to loops and concatenations."""
    for node in list(tree.find_all(nodes.Node)):
        if what := _REFUSED.get(type(node)):
            raise BadTemplate(f"A prompt cannot {what}. Work the value out in the application.", node.lineno)
        # Jinja would report an unknown filter or test only when a call first reaches it.
        if isinstance(node, nodes.Filter):
            _check_filter(node)
        if isinstance(node, nodes.Test) and node.name not in _SANDBOX.tests:
            raise BadTemplate(f"There is no test `{node.name}`. Use one such as `defined`.", node.lineno)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, _STEPS)
        if isinstance(node, nodes.Concat):  # `~` would write a list or an object as Python does, not as JSON
            node.nodes = [_filtered(part, _AS_TEXT) for part in node.nodes]
    tree.set_environment(_SANDBOX)
    return tree


def _check_filter(node: nodes.Filter) -> None:
    if (function := _FILTERS.get(node.name)) is None:
        raise BadTemplate(f"There is no filter `{node.name}`. Use one of: {', '.join(sorted(_FILTERS))}.", node.lineno)
    implied = [None] * (2 if hasattr(function, "jinja_pass_arg") else 1)  # Jinja's own first argument, and the value
    try:
        inspect.signature(function).bind(*implied, *node.args, **{str(pair.key): pair.value for pair in node.kwargs})
    except TypeError:
        message = f"The filter `{node.name}` does not take these arguments. Remove them."
        raise BadTemplate(message, node.lineno) from None


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
