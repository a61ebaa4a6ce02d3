"""Counts a PDF's pages and the text that they draw, without rendering anything.

A PDF library would run far more code on a caller's file than these two numbers need. This reads the file once,
ignores its cross-reference table, and gives up where the work would pass a limit or a count could be too low.
"""

import re
import zlib
from base64 import a85decode
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

_MAX_OBJECTS = 100_000
_MAX_STRINGS = 1_000_000
_MAX_DICTIONARY = 2**20
_MAX_TREE_DEPTH = 64
# ASCII85 and the escapes in names are decoded in Python, which is at least this many times slower than inflating.
_PYTHON_EFFORT = 8
# The bytes that are searched at once. A search holds the interpreter's lock, so even in a thread a longer one would
# stall the event loop.
_STEP = 2**18

_OBJECT_HEADER = re.compile(rb"(\d{1,10})\s+\d{1,5}\s*\Z")
_OBJECT_END = re.compile(rb"endobj|(?<![A-Za-z/])stream\r?\n?")
_NAME_ESCAPE = re.compile(rb"#([0-9A-Fa-f]{2})")
_REFERENCE = re.compile(rb"(?<!\d)(\d{1,10})\s++\d{1,5}\s++R")
_ROOT = re.compile(rb"/Pages\s++(\d{1,10})\s++\d{1,5}\s++R")
_KIDS = re.compile(rb"/Kids\s*+(\[[\d\sR]*+\])?")
_COUNT = re.compile(rb"/Count\s++(\d{1,10})(?!\d|\s++\d++\s++R)")
_PAGE = re.compile(rb"/Type\s*+/Page\b")
_FIRST = re.compile(rb"/First\s++(\d{1,10})")
_FILTERS = re.compile(rb"/Filter\s*+(\[[^\]]{0,200}\]|/\w++|)")
_HOLDS_NO_TEXT = re.compile(
    rb"/Subtype\s*+/(?:Image|Type1C|CIDFontType0C|OpenType|XML)\b|/Type\s*+/(?:XRef|EmbeddedFile)\b|/Length1\b"
)
_DRAWS_TEXT = re.compile(rb"(?<!\w)BT[\s/]|[)>\]]\s?T[jJ]")
# Parentheses nest inside a string. One that nests deeper than this, or never ends, takes the rest of its stream.
_STRING = re.compile(
    rb"\((?:[^()\\]++|\\.|\((?:[^()\\]++|\\.)*+\))*+\)|\(.*+|<[0-9A-Fa-f\s]++>|<[0-9A-Fa-f\s]*+\Z", re.DOTALL
)


class PdfContents(NamedTuple):
    pages: int
    text_bytes: int


class _UncountableError(Exception):
    """The file is encrypted, damaged, encoded in an unknown way, or too much work."""


def count_pdf(data: bytes, max_unpacked: int) -> PdfContents | None:
    """Return the most pages and text that the file can show, or None if that cannot be told.

    No more than `max_unpacked` bytes of its streams are unpacked, which defuses a decompression bomb.
    """
    scanner = _PdfScanner(max_unpacked)
    try:
        scanner.scan(data)
        return PdfContents(scanner.pages(), scanner.text_bytes)
    except (_UncountableError, zlib.error, ValueError):
        return None


class _PdfScanner:
    def __init__(self, max_unpacked: int) -> None:
        self.text_bytes = 0
        self._bytes_left, self._objects_left, self._strings_left = max_unpacked, _MAX_OBJECTS, _MAX_STRINGS
        # An edited file has several versions of an object, of which the largest counts.
        self._versions: dict[int, list[bytes]] = defaultdict(list)
        self._pages_under: dict[int, int] = {}

    def scan(self, data: bytes) -> None:
        if b"/Encrypt" in data:
            raise _UncountableError
        position = 0
        while (start := data.find(b"obj", position)) >= 0:
            self._count_object()
            position = start + len(b"obj")
            if not (header := _OBJECT_HEADER.search(data[max(0, start - 32) : start])):
                continue
            if not (end := _OBJECT_END.search(data, position, position + _MAX_DICTIONARY)):
                raise _UncountableError
            dictionary = self._note_object(int(header[1]), data[position : end.start()])
            position = end.end()
            if end[0] != b"endobj":
                stream_end = data.index(b"endstream", position)
                self._read_stream(dictionary, memoryview(data)[position:stream_end])
                position = stream_end

    def pages(self) -> int:
        """Return the largest of three counts of the pages, since readers differ on which to believe."""
        objects = self._versions.values()
        roots = {int(root) for versions in objects for version in versions for root in _ROOT.findall(version)}
        in_tree = max((self._count_pages_under(root, 0) for root in roots), default=0)
        if not in_tree:
            raise _UncountableError
        stated = [int(count) for root in roots for version in self._versions[root] for count in _COUNT.findall(version)]
        return max(in_tree, *stated, sum(any(map(_PAGE.search, versions)) for versions in objects))

    def _count_pages_under(self, number: int, depth: int) -> int:
        """Count the pages under a node of the page tree. A page counts as often as the tree leads to it."""
        if number not in self._pages_under:
            if depth > _MAX_TREE_DEPTH or number not in self._versions:
                raise _UncountableError
            lists = [kids for version in self._versions[number] for kids in _KIDS.findall(version)]
            if not all(lists):  # The list is in another object.
                raise _UncountableError
            counts = (
                sum(self._count_pages_under(int(kid[1]), depth + 1) for kid in _REFERENCE.finditer(kids))
                for kids in lists
            )
            self._pages_under[number] = max(counts, default=1)
        return self._pages_under[number]

    def _count_object(self) -> None:
        self._objects_left -= 1
        if self._objects_left < 0:
            raise _UncountableError

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _UncountableError

    def _note_object(self, number: int, text: bytes) -> bytes:
        self._spend(len(text) + text.count(b"#") * _PYTHON_EFFORT)
        text = _NAME_ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), text)
        self._versions[number].append(text)
        return text

    def _read_stream(self, dictionary: bytes, packed: memoryview) -> None:
        if b"/ObjStm" in dictionary:
            self._read_object_stream(dictionary, self._unpack(dictionary, packed))
        elif not _HOLDS_NO_TEXT.search(dictionary):
            self._count_text(self._unpack(dictionary, packed))

    def _unpack(self, dictionary: bytes, packed: memoryview) -> bytes:
        self._spend(len(packed))
        data = bytes(packed)
        if not (filters := _FILTERS.search(dictionary)) or not data.strip():
            return data
        if not filters[1] or b"/Predictor" in dictionary:
            raise _UncountableError
        for name in filters[1].strip(b"[]").replace(b"/", b" ").split():
            if name == b"FlateDecode":
                inflater = zlib.decompressobj()
                data = inflater.decompress(data, self._bytes_left + 1)
                if not inflater.eof:
                    raise _UncountableError
            elif name == b"ASCII85Decode":
                self._spend(len(data) * _PYTHON_EFFORT)
                data = a85decode(data.strip(), adobe=True)
            else:
                raise _UncountableError
            self._spend(len(data))
        return data

    def _read_object_stream(self, dictionary: bytes, data: bytes) -> None:
        """Read the objects that are packed in a stream, which begins with the number and the offset of each."""
        if not (first := _FIRST.search(dictionary)) or (start := int(first[1])) > _MAX_DICTIONARY:
            raise _UncountableError
        index = [int(number) for number in data[:start].split()]
        for number, (begin, end) in zip(index[::2], pairwise([*index[1::2], len(data)]), strict=True):
            self._count_object()
            self._note_object(number, data[start + begin : start + end])

    def _count_text(self, data: bytes) -> None:
        # Colour profiles and the like draw no text. The steps overlap by more than the longest operator.
        if not any(_DRAWS_TEXT.search(data, start, start + _STEP + 8) for start in range(0, len(data), _STEP)):
            return
        position = 0
        while position < len(data):
            position = self._count_strings(data, position)

    def _count_strings(self, data: bytes, start: int) -> int:
        """Count the strings in one step of a stream, and return where the next step begins."""
        end = start + _STEP
        for string in _STRING.finditer(data, start, end):
            if string.end() == end < len(data):  # It may go on in the next step.
                if string.start() > start:
                    return string.start()
                self.text_bytes += len(data) - start
                return len(data)
            self._strings_left -= 1
            if self._strings_left < 0:
                raise _UncountableError
            size = max(0, string.end() - string.start() - 2)
            self.text_bytes += size // 2 if data[string.start()] == ord("<") else size
        return end
