"""A Gemini stream is server-sent events under `alt=sse`, and otherwise one JSON array."""

from gateway.wire.sse import Parser, frame


class GeminiParser(Parser):
    """Google writes an error into a stream as bare JSON, over several lines."""

    __slots__ = ()

    def _read_field(self, line: bytes) -> None:
        if self._name == b"error" or line.startswith((b"{", b"[")):
            self._name = b"error"
            line = line if line.startswith(b"data:") else b"data:" + line
        super()._read_field(line)


def chunk(json: bytes, *, as_array: bool, first: bool) -> bytes:
    if as_array:
        return (b"[" if first else b",\r\n") + json
    return frame(b"", json)
