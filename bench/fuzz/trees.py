"""Mutation of a document's structure, for parsers that changed bytes would seldom get past."""

import ast
import json
import re
from pathlib import Path

import gateway

ODD = [None, True, False, 0, -1, 1.5, 2**63, 10**30, 1e308, float("nan"), float("inf"), [], {}, [[]], [{}], [None]]
ODD += [
    "",
    " ",
    "\n",
    "\0",
    "\ud83d",
    "é\u2028😀",
    "²",
    "9" * 5000,
    "{",
    "{}",
    "[1]",
    '{"a":NaN}',
    "<E",
    "ND>",
    "<END>",
]


def words_in(package):
    """The names that its code looks for."""
    files = sorted((Path(gateway.__file__).parent / package).rglob("*.py"))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8"))))
    found = {
        getattr(node, "value", None) if isinstance(node, ast.Constant) else getattr(node, "id", 0) for node in nodes
    }
    return sorted(word for word in found if isinstance(word, str) and re.fullmatch(r"[\w.$/-]{1,40}", word))


def places_in(value):
    for key, item in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        yield value, key
        yield from places_in(item)


class TreeMutator:
    def __init__(self, documents, words, odd=ODD):
        self._words, self._odd = words, odd
        parts = {(str(key), json.dumps(holder[key])) for holder, key in places_in(documents)}
        self._parts = sorted(part for part in parts if len(part[1]) < 600)

    def __call__(self, data, random):
        """Raises ValueError unless it is given JSON."""
        document = json.loads(data)
        for _ in range(random.choice((1, 1, 2, 4))):
            if places := list(places_in(document)):
                self._change(*random.choice(places), random)
        return json.dumps(document).encode()

    def _change(self, holder, key, random):
        name, part = random.choice(self._parts)
        odd = json.loads(json.dumps(random.choice(self._odd)))
        value = random.choice((odd, odd, json.loads(part), random.choice(self._words)))
        match random.randrange(6):
            case 0:
                del holder[key]
            case 1 if type(holder) is list:
                holder.insert(random.randint(0, len(holder)), json.loads(json.dumps(holder[key])))
            case 1:
                holder[random.choice(self._words)] = value
            case 2 if type(holder) is dict:
                holder[name] = json.loads(part)
            case 3 if type(holder[key]) is type(odd) is str:
                at = random.randint(0, len(holder[key]))
                holder[key] = holder[key][:at] + odd + holder[key][at:]
            case _:
                holder[key] = value
