"""Where the demo speaks."""

import contextlib
import os
import shutil
import textwrap

_INDENT = " " * 5
_WIDEST = 110


class Screen:
    """Unbuffered, so that a pipe gets each line as it happens."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, text: str) -> None:
        left = text.encode(errors="surrogateescape")  # a folder's name need not be UTF-8
        with contextlib.suppress(OSError):  # A reader that has left, such as `head`, is no reason to stop serving.
            while left:
                left = left[os.write(self._descriptor, left) :]

    def line(self, text: str) -> None:
        """One line of a scene. Only a terminal gets it wrapped."""
        lines = [text]
        if os.isatty(self._descriptor):
            width = max(min(shutil.get_terminal_size().columns, _WIDEST) - len(_INDENT), 20)
            lines = textwrap.wrap(text, width, subsequent_indent="  ", break_on_hyphens=False)
        self.write("".join(f"{_INDENT}{line}\n" for line in lines))
