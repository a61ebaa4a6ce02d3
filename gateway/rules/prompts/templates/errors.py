"""The errors that compiling and rendering a template raise."""


class BadTemplate(ValueError):
    """The text is not a valid template. `line` counts from the start of the text."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class BadVariables(ValueError):
    """The caller's variables do not fit the template. The message completes the sentence "The prompt …"."""
