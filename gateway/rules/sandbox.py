"""Jinja, cut down to what is safe on the event loop with values that a caller chose."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, UndefinedError, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.rules.templates import BadTemplate, BadVariables, Template

MAX_CHARACTERS = 8_000_000
MAX_LOOP_STEPS = 10_000

# None of these lets a number or a second value multiply the size of its result.
FILTERS = ("capitalize", "default", "first", "float", "int", "items", "last", "length", "lower", "trim", "upper")
_STEPS = "loop steps"  # not a name that a template can spell
_REFUSED: dict[type[nodes.Node], str] = {
    **dict.fromkeys((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends, nodes.Block), "use another file"),
    **dict.fromkeys((nodes.Call, nodes.Macro, nodes.CallBlock), "call a function or a method"),
    **dict.fromkeys((nodes.Mul, nodes.Pow, nodes.Mod), "use *, ** or %"),
    **dict.fromkeys((nodes.AssignBlock, nodes.FilterBlock), "capture its own output"),
}


class _Missing(StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        return str(self._undefined_name)[:64]


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        # A caller's value has only its JSON members, so `order.items` is never a method.
        if type(obj) not in (dict, list, str, int, float, bool):
            return super().getitem(obj, argument)
        try:
            found = obj[argument]
        except (LookupError, TypeError):
            found = None
        return self.undefined(name=argument) if found is None else found


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_not_json)


def _not_json(value: object) -> NoReturn:
    if isinstance(value, Undefined):
        raise UndefinedError(value._undefined_message)
    raise TypeError


def _text(value: Any) -> str:
    if type(value) is Undefined:  # of an `if` with no `else`; a missing variable is a _Missing
        return ""
    return value if isinstance(value, str) else _json(value)


def _join(values: Any, separator: str = "") -> str:
    texts = [_text(value) for value in _items(values)]
    if len(texts) * len(separator) > MAX_CHARACTERS:
        raise _too_long()
    return separator.join(texts)


def _items(values: Any) -> Iterator[Any]:
    if isinstance(values, str):
        raise BadVariables("needs a list where a variable is text")
    for count, value in enumerate(values):
        if count == MAX_LOOP_STEPS:
            raise _too_many()
        yield value


@pass_context
def _counted(context: Context, values: Any) -> Iterator[Any]:
    steps = context[_STEPS]
    for value in _items(values):
        if next(steps, None) is None:
            raise _too_many()
        yield value


def _too_many() -> BadVariables:
    return BadVariables(f"takes at most {MAX_LOOP_STEPS:,} items from lists")


def _too_long() -> BadVariables:
    return BadVariables(f"would be over {MAX_CHARACTERS:,} characters long")


# `{#` opens an anchor in Markdown, so comments get marks that no text has.
_SANDBOX = _Sandbox(
    undefined=_Missing,
    finalize=_text,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
    comment_start_string="\0{#",
    comment_end_string="#}\0",
)
_SANDBOX.globals.clear()
_SANDBOX.filters = {name: _SANDBOX.filters[name] for name in FILTERS}
_SANDBOX.filters |= {"tojson": _json, "join": _join, _STEPS: _counted}


def compile_in_sandbox(text: str) -> Template:
    try:
        template = _SANDBOX.from_string(_checked(_SANDBOX.parse(text)))
    except TemplateSyntaxError as error:
        fix = "Write a variable as {{ name }}, and put a literal {{ or {% between {% raw %} and {% endraw %}."
        raise BadTemplate(f"{str(error.message).rstrip('.')}. {fix}", error.lineno) from None
    except (RecursionError, SyntaxError):
        raise BadTemplate("It is nested too deeply. Flatten it.", 1) from None

    def render(variables: Mapping[str, Any]) -> str:
        values = {name: value for name, value in variables.items() if value is not None}
        values[_STEPS] = iter(range(MAX_LOOP_STEPS))
        pieces, size = [], 0
        try:
            for piece in template.root_render_func(template.new_context(values, shared=True)):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_CHARACTERS:
                    raise _too_long()
        except UndefinedError as error:
            raise BadVariables(f"needs the variable `{error.message}`") from None
        except BadVariables:
            raise
        except (TypeError, ValueError, ArithmeticError, LookupError, RecursionError):
            raise BadVariables("got a variable of the wrong type, such as a number for a list") from None
        return "".join(pieces)

    return render


def _checked(tree: nodes.Template) -> nodes.Template:
    for node in list(tree.find_all(nodes.Node)):
        if what := _REFUSED.get(type(node)):
            raise BadTemplate(f"A prompt cannot {what}. Work the value out in the application.", node.lineno)
        # Jinja would leave these for the first call that reaches them.
        if isinstance(node, nodes.Filter) and node.name not in _SANDBOX.filters:
            known = ", ".join(sorted(_SANDBOX.filters.keys() - {_STEPS}))
            raise BadTemplate(f"There is no filter `{node.name}`. Use one of: {known}.", node.lineno)
        if isinstance(node, nodes.Test) and node.name not in _SANDBOX.tests:
            raise BadTemplate(f"There is no test `{node.name}`. Use one such as `defined`.", node.lineno)
        if isinstance(node, nodes.For):
            node.iter = nodes.Filter(node.iter, _STEPS, [], [], None, None, lineno=node.lineno)
    tree.set_environment(_SANDBOX)
    return tree
