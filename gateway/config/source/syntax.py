"""Words for text that is not YAML. The parser's own are never shown, since they can quote a secret."""

import re

import yaml

from gateway.config.faults import Fault

_NOT_YAML = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_LOOKS_LIKE_A_SPACE = re.compile(r"^[ -]*(?:[\w.-]+: *)?([\xa0\u2000-\u200b\u202f\u3000])", re.MULTILINE)
_STEP = 50_000

# Tried on the lines that the parser points to, in order.
_BY_LINE = (
    (r"^ *\t", "This line is indented with a tab. Use spaces."),
    (r"^(<{7}|={7}|>{7})", "This is a merge conflict's marker. Resolve the conflict."),
    (r"^```", "This is a Markdown fence. Remove the line."),
    (r"[\[{,] *(\S+: +)?[^\s\"']*\$\{", 'Inside [ ] or { }, a variable needs quotes. Write "${NAME}".'),
    (r"^ *\*", "A name that starts with `*` needs quotes."),
)
# Tried on the parser's description, in order.
_BY_PROBLEM = (
    ("escape|hexdecimal", "A backslash in double quotes starts an escape. Double it, or use single quotes."),
    ("quoted scalar", "A quote is not closed. Close it."),
    ("flow", "A [ or { is not closed, or a comma is missing inside it. Check the brackets and commas."),
    ("mapping values", "There is a colon too many. Check the indentation, and quote a value that holds `: `."),
    ("simple key", "A key needs a colon and a space after it."),
    ("cannot start any token|alias|anchor|tag", "A value that starts with one of @ ` % * & ! needs quotes."),
    ("block", "This line does not line up with those above. Check its indentation and quotes."),
)


def find_stray_character(text: str, file: str) -> Fault | None:
    if found := _search_in_steps(_NOT_YAML, text):
        message = f"This line holds the control character U+{ord(found[0]):04X}. Remove it, and save as UTF-8 text."
    elif not text.isascii() and (found := _search_in_steps(_LOOKS_LIKE_A_SPACE, text)):
        message = f"This line holds U+{ord(found[1]):04X}, which only looks like a space. Type an ordinary one."
    else:
        return None
    return Fault(message, file, text.count("\n", 0, found.start()) + 1)


def _search_in_steps(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """Some lines at a time, since a search keeps the interpreter's lock from the event loop until it ends."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _STEP) + 1 or len(text)
        if found := pattern.search(text, start, end):
            return found
        start = end
    return None


def explain_syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> Fault:
    lines = text.rstrip("\n").split("\n")
    noticed = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    began = min(error.context_mark.line if error.context_mark else noticed, noticed)
    description = f"{error.context} {error.problem}"
    # An open quote or bracket is noticed lines later, but a block's start says nothing about what is wrong in it.
    blamed = began if re.search("flow|quoted scalar|simple key", description) else noticed
    for pattern, fix in _BY_LINE:
        for index in (noticed, blamed):
            if re.search(pattern, lines[index]):
                return Fault(f"Not valid YAML. {fix}", file, index + 1)
    fixes = (fix for pattern, fix in _BY_PROBLEM if re.search(pattern, description))
    return Fault(f"Not valid YAML. {next(fixes, 'Check the indentation, quotes and brackets.')}", file, blamed + 1)
