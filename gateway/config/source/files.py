"""Finds a policy's files and decodes them, however an editor or a shell saved them."""

import codecs
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from gateway.config.faults import PolicyError, PolicyFault

Stamp: TypeAlias = tuple[object, ...]
# A folder is looked at twice a second, and making a Path of each entry would take most of that look.
File: TypeAlias = Path | os.DirEntry[str]

MAX_FILE_BYTES = 16 * 2**20
_SMALL_FILE_BYTES = 2**15
_SUFFIXES = (".yaml", ".yml")

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def policy_files(path: Path, faults: list[PolicyFault] | None = None) -> list[File]:
    """Return the policy's files in order. Given `faults`, a folder that cannot be read is noted there and skipped."""
    try:
        if not path.exists():
            message = "There is no such file or folder. Name one with --policies, or write one with `gateway init`."
            raise PolicyError(PolicyFault(message, str(path)))
        files: list[File] = list(_yaml_files_under(path, set(), faults)) if path.is_dir() else [path]
    except OSError as error:
        raise _unreadable(error.filename or path, error) from None
    if not files and not faults:
        raise PolicyError(
            PolicyFault("This folder has no .yaml or .yml file. Write one with `gateway init`.", str(path))
        )
    return files


def is_yaml(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES


def holds_a_policy(path: Path) -> bool:
    return any(_yaml_files_under(path, set())) if path.is_dir() else path.exists()


def stamp(file: File) -> Stamp:
    """Changes whenever the file does."""
    try:
        status = file.stat()
    except (OSError, ValueError) as error:
        return (os.fspath(file), str(error))
    return (os.fspath(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_text(file: Path) -> str:
    return decode(read_bytes(file), file)


def read_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            # Asking for the most at once would set that much memory aside for each small file.
            if len(content := stream.read(_SMALL_FILE_BYTES)) == _SMALL_FILE_BYTES:
                content += stream.read(MAX_FILE_BYTES + 1 - _SMALL_FILE_BYTES)
    except OSError as error:
        raise _unreadable(file, error) from None
    if len(content) > MAX_FILE_BYTES:
        raise PolicyError(PolicyFault("This file is over 16 MiB. Split it into a folder of smaller ones.", str(file)))
    return content


def decode(content: bytes, file: Path, errors: str = "strict") -> str:
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        message = f"This line is not valid {encoding.upper()}. Save the file as UTF-8."
        raise PolicyError(PolicyFault(message, str(file), line)) from None
    # Files that were joined with `cat` have a mark at the start of each part.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")


def _yaml_files_under(folder: Path, seen: set[Path], faults: list[PolicyFault] | None = None) -> Iterator[File]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    with os.scandir(folder) as listing:  # which tells folders from files with no further system call
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        # Editors keep their drafts under hidden names, and Kubernetes its second copy of a ConfigMap.
        if entry.name.startswith("."):
            continue
        # Only a Path puts up with a link that leads to itself.
        if (Path(entry) if entry.is_symlink() else entry).is_dir():
            try:
                yield from _yaml_files_under(Path(entry), seen, faults)
            except OSError as error:
                if faults is None:
                    raise
                faults += _unreadable(entry.path, error).faults
        elif entry.name.lower().endswith(_SUFFIXES):
            yield entry


def _encoding_of(content: bytes) -> str:
    for marks, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(marks):
            return encoding
    match content[:2].find(0):
        case 0:
            return "utf-16-be"
        case 1:
            return "utf-16-le"
    return "utf-8"


def _unreadable(path: Path | str, error: OSError) -> PolicyError:
    return PolicyError(
        PolicyFault(f"Cannot be read ({error.strerror}). Check the path and its permissions.", str(path))
    )
