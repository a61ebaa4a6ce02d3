import pytest

from gateway.rules.prompts.templates import BadTemplate, BadVariables, compile_template


@pytest.mark.parametrize(
    ("text", "variables", "expected"),
    [
        ('{"a": {"b": {{ n }}}} {#id} ${X}\n', {"n": 1}, '{"a": {"b": 1}} {#id} ${X}\n'),
        ("{{ a }} {{ b }}", {"a": "{{ b }} <&>", "b": "{% raw %}"}, "{{ b }} <&> {% raw %}"),
        ("{{ a }}", {"a": {"é": [True, None]}}, '{"é": [true, null]}'),
        ("{{ order.items }} {{ order.id | tojson }}", {"order": {"items": 2, "id": "<a>"}}, '2 "<a>"'),
        ("{% for d in docs %}\n{{ loop.index }}. {{ d.t }}\n{% endfor %}", {"docs": [{"t": "x"}]}, "1. x\n"),
        ("{{ a | default('none') }}{% if b is defined %}!{% endif %}", {"a": None}, "none"),
        (
            "{{ 'x' ~ a }} {{ a | trim }} {{ b | upper }}",
            {"a": {"k": True}, "b": [None]},
            'x{"k": true} {"k": true} [NULL]',
        ),
        ("{{ n is odd }} {{ n is even }} {{ n is divisibleby 3 }}", {"n": 3}, "true false true"),
        ("{{ a | first | default('none') }}", {"a": []}, "none"),
        ("{{ 'x' if a }}.", {"a": False}, "."),
        ("{{ a | join(', ') }} {% raw %}{{ b }}{% endraw %}", {"a": ["x", 1]}, "x, 1 {{ b }}"),
    ],
)
def test_values_are_filled_in_once_as_text(text, variables, expected):
    assert compile_template(text)(variables) == expected


@pytest.mark.parametrize(
    ("text", "variables", "name"),
    [
        ("{{ company }}", {}, "company"),
        ("{{ company }}", {"company": None}, "company"),
        ("{{ company | upper }}", {}, "company"),
        ("{{ company | tojson }}", {}, "company"),
        ("{% if vip %}!{% endif %}", {}, "vip"),
        ("{% for d in docs %}{% endfor %}", {}, "docs"),
        ("{{ [company] ~ '' }}", {}, "company"),
        ("{{ user.name }}", {"user": {}}, "name"),
        ("{{ user.__class__ }}", {"user": "text"}, "__class__"),
    ],
)
def test_a_missing_variable_is_named(text, variables, name):
    with pytest.raises(BadVariables, match=f"`{name}`"):
        compile_template(text)(variables)


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("{% for x in a %}{% for y in a %}{% endfor %}{% endfor %}", {"a": [0] * 200}),
        ("{% for x in a %}{{ b }}{% endfor %}", {"a": [0] * 100, "b": "x" * 100_000}),
        ("{% for x in a %}{% endfor %}", {"a": 5}),
        ("{% for x in a %}{% endfor %}", {"a": "text"}),
        ("{{ a + 1 }}", {"a": "text"}),
        ("{{ a | join(b) }}", {"a": ["x"], "b": [1]}),
        ("{% for x in a %}{{ x in b }}{% endfor %}", {"a": [1] * 9000, "b": [0] * 200_000}),
        *((f"{{{{ a is {test} }}}}", {"a": "%9d"}) for test in ("odd", "even", "divisibleby 3")),  # as a format
    ],
)
def test_values_of_the_wrong_size_or_type_are_refused(text, variables):
    with pytest.raises(BadVariables):
        compile_template(text)(variables)


@pytest.mark.parametrize(
    "text",
    [
        *("{{ a", "{% if a %}", "{% include 'b' %}", "{{ a() }}", "{{ a * b }}", "{% if a %}{{ a | x }}{% endif %}"),
        *("{{ a | tojson(indent=2) }}", "{{ a | join(attribute='b') }}", "{{ a | trim(b) }}", "{{ a | first(2) }}"),
    ],
)
def test_a_faulty_template_does_not_compile(text):
    with pytest.raises(BadTemplate) as caught:
        compile_template(f"first line\n{text}")
    assert caught.value.line == 2


def test_an_empty_list_is_not_taken_for_a_missing_variable():
    with pytest.raises(BadVariables, match="empty"):
        compile_template("{{ a | last }}")({"a": []})
