"""Writes that happen whole or not at all, whenever the process dies or the disk fills."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_whole(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with whole_file(path, private=private) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def whole_file(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a hidden file with the same suffixes, which replaces `path` if the block ends well.

    A private file is readable by its owner alone.
    """
    draft = _draft_beside(path)
    try:
        draft.touch(0o600 if private else 0o666, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        yield draft
        _sync_file(draft)
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a hidden folder, which becomes `path` if the block ends well. `path` must be absent or empty."""
    draft = _draft_beside(path)
    draft.mkdir(0o700 if private else 0o777)
    try:
        yield draft
        for entry in (*draft.rglob("*"), draft):
            (sync_folder if entry.is_dir() else _sync_file)(entry)
        if os.name == "nt" and path.is_dir():  # Windows cannot rename onto even an empty folder
            path.rmdir()
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def sync_folder(folder: Path) -> None:
    """Makes the folder's list of names survive a power cut. Windows has no such call."""
    if os.name == "posix":
        _sync(folder, os.O_RDONLY)


def _sync_file(path: Path) -> None:
    _sync(path, os.O_RDWR)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".draft-{secrets.token_hex(6)}-{path.name[-50:]}")
