"""Finds keys in the text of a policy file that cannot be parsed, or whose structure cannot be trusted."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from gateway.config.source.environment import expand

_COMMENT = re.compile(r"(?:^|\s)#.*")
_HASH = re.compile(r"[0-9A-Fa-f]{64}")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_PUNCTUATION = re.compile(r"""[,\[\]{}"'`“”‘’]""")
_JOINED_TO_ITS_PREFIX = re.compile(r"^(?:-|\w+[:=])")
_INDENT = re.compile(r"[\s-]*")


def without_comments(text: str) -> list[str]:
    """Return the lines that say something. A key that is commented out has been removed."""
    lines = (_COMMENT.sub("", line) if "#" in line else line for line in text.split("\n"))
    return [line for line in lines if line.strip()]


def digests_in(lines: list[str], environ: Mapping[str, str]) -> set[bytes]:
    """Return the SHA-256 of whatever could be a key, however it is spelt: itself, its hash or a variable."""
    digests = set()
    for word in {word for line in lines for word in line.split() if not word.endswith(":")}:
        for spelling in _spellings(word, environ):
            digests.add(hashlib.sha256(spelling.encode(errors="replace")).digest())
            if len(spelling) >= 64:
                digests.update(map(bytes.fromhex, _HASH.findall(spelling)))
    return digests


def settings_in(lines: list[str], name: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each value of the setting `name`, with the lines of the mapping that it is written in."""
    setting = re.compile(rf"""(?<!\w){name}["']?: *["']?(\$\{{[^}}]*\}}|[\w:.+ -]+)""")
    for index, line in enumerate(lines):
        for found in setting.finditer(line) if name in line else ():
            inline = _braces_around(line, found.start())
            yield found[1], [inline] if inline else _block_around(lines, index)


def _spellings(word: str, environ: Mapping[str, str]) -> set[str]:
    spellings = {word, word.strip(",[]{}"), word.strip(",[]{}").strip("\"'")}
    if "$" in word:
        spellings.update(environ.get(name, "").strip() for name in _VARIABLE.findall(word))
        with suppress(ValueError):
            word = expand(word, environ)
    for piece in _PUNCTUATION.split(word):
        spellings |= {piece, _JOINED_TO_ITS_PREFIX.sub("", piece)}
    return spellings


def _braces_around(line: str, position: int) -> str | None:
    start, end = _unmatched(line, range(position, -1, -1), "{}"), _unmatched(line, range(position, len(line)), "}{")
    return None if start is None else line[start:end]


def _unmatched(line: str, positions: range, pair: str) -> int | None:
    depth = 0
    for position in positions:
        depth += (line[position] == pair[1]) - (line[position] == pair[0])
        if depth < 0:
            return position
    return None


def _block_around(lines: list[str], index: int) -> list[str]:
    """Return the neighbouring lines that are indented at least as far, within one item of a list."""

    def column(line: str) -> int:
        return len(line) - len(_INDENT.sub("", line, count=1))

    def begins_an_item(line: str) -> bool:
        return "-" in line[: column(line)]

    own, first, last = column(lines[index]), index, index + 1
    while first and not begins_an_item(lines[first]) and column(lines[first - 1]) >= own:
        first -= 1
    while last < len(lines) and not begins_an_item(lines[last]) and column(lines[last]) >= own:
        last += 1
    return lines[first:last]
