"""Finds API keys in the raw text of a policy file that cannot be parsed, or whose structure cannot be trusted.

`revocation.py` uses it to tell a key that was removed from one that a typo hides.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from gateway.config.source.environment import expand
from gateway.config.source.files import decode

_COMMENT = re.compile(r"(?:^|\s)#.*")
_HASH = re.compile(r"[0-9A-Fa-f]{64}")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_PUNCTUATION = re.compile(r"""[,\[\]{}"'`“”‘’]""")
_JOINED_TO_ITS_PREFIX = re.compile(r"^(?:-|\w+[:=])")
_INDENT = re.compile(r"[\s-]*")


def lines_without_comments(content: bytes) -> list[str]:
    """Return a file's lines without comments and blank lines. A key that is commented out counts as removed."""
    lines = (_COMMENT.sub("", line) for line in decode(content, errors="replace").split("\n"))
    return [line for line in lines if line.strip()]


def digests_in(lines: list[str], environ: Mapping[str, str]) -> set[bytes]:
    """Return the SHA-256 of every word that could be a key, whether it is written out, hashed or a variable."""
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
    """Return the strings that a word could stand for, once punctuation is removed and variables are expanded."""
    spellings = {word, word.strip(",[]{}"), word.strip(",[]{}").strip("\"'")}
    if "$" in word:
        spellings.update(environ.get(name, "").strip() for name in _VARIABLE.findall(word))
        with suppress(ValueError):
            word = expand(word, environ)
    for piece in _PUNCTUATION.split(word):
        spellings |= {piece, _JOINED_TO_ITS_PREFIX.sub("", piece)}
    return spellings


def _braces_around(line: str, position: int) -> str | None:
    """Return the innermost `{...}` around the position, or None if the line opens none before it."""
    start, end = _unmatched(line, range(position, -1, -1), "{}"), _unmatched(line, range(position, len(line)), "}{")
    return None if start is None else line[start:end]


def _unmatched(line: str, positions: range, pair: str) -> int | None:
    """Return the first of the positions that holds a `pair[0]` with no `pair[1]` before it, or None."""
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
