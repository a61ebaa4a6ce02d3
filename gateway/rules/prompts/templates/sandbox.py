"""Jinja, cut down to what is safe on the event loop with values that a caller chose."""

import inspect
from collections.abc import Iterator, Mapping
from time import thread_time
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, UndefinedError, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.rules.prompts.templates import BadTemplate, BadVariables, Template
from gateway.rules.prompts.templates.filters import (
    FILTERS,
    MAX_CHARACTERS,
    MAX_LOOP_STEPS,
    TESTS,
    as_text,
    items_of,
    too_long,
    too_many,
)

_MOST_CPU_SECONDS = 0.5
_STEPS, _AS_TEXT = "loop steps", "as text"  # not names that a template can spell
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
        if self._undefined_name is None:
            return "needs the first or last item of a list that is empty"
        return f"needs the variable `{str(self._undefined_name)[:64]}`"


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
    steps = context[_STEPS]
    for value in items_of(values):
        next(steps)
        yield value


def _steps() -> Iterator[None]:
    """Timed as well as counted, since each step may search or copy a long value."""
    until = thread_time() + _MOST_CPU_SECONDS
    for _ in range(MAX_LOOP_STEPS):
        if thread_time() > until:
            raise BadVariables("takes too long to fill in with lists and texts of this size")
        yield
    raise too_many()


# `{#` opens an anchor in Markdown, so comments get marks that no text has.
_SANDBOX = _Sandbox(
    undefined=_Missing,
    finalize=as_text,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
    comment_start_string="\0{#",
    comment_end_string="#}\0",
)
_SANDBOX.globals.clear()
_SANDBOX.filters = FILTERS | {_STEPS: _counted, _AS_TEXT: as_text}
_SANDBOX.tests.update(TESTS)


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
        values[_STEPS] = _steps()
        pieces, size = [], 0
        try:
            for piece in template.root_render_func(template.new_context(values, shared=True)):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_CHARACTERS:
                    raise too_long()
        except UndefinedError as error:
            raise BadVariables(error.message) from None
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
        if isinstance(node, nodes.Filter):
            _check_filter(node)
        if isinstance(node, nodes.Test) and node.name not in _SANDBOX.tests:
            raise BadTemplate(f"There is no test `{node.name}`. Use one such as `defined`.", node.lineno)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, _STEPS)
        if isinstance(node, nodes.Concat):  # which would spell a list or an object as Python does
            node.nodes = [_filtered(part, _AS_TEXT) for part in node.nodes]
    tree.set_environment(_SANDBOX)
    return tree


def _check_filter(node: nodes.Filter) -> None:
    if (function := FILTERS.get(node.name)) is None:
        raise BadTemplate(f"There is no filter `{node.name}`. Use one of: {', '.join(sorted(FILTERS))}.", node.lineno)
    implied = [None] * (2 if hasattr(function, "jinja_pass_arg") else 1)  # Jinja's own first argument, and the value
    try:
        inspect.signature(function).bind(*implied, *node.args, **{str(pair.key): pair.value for pair in node.kwargs})
    except TypeError:
        raise BadTemplate(
            f"The filter `{node.name}` does not take these arguments. Remove them.", node.lineno
        ) from None


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
