"""Replacing a file so that a reader finds either the old one or the whole new one."""

import glob
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pushforward.errors import TableError

_ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_TOKEN_BYTES = 4


def check_writable(path: Path, others: Iterable[Path] = ()) -> None:
    """Refuse a path that is protected, cannot be written, or names one of the `others`, by link or not."""
    target = _real(path)
    with _explaining(path):
        if any(_is_same_file(target, _real(other)) for other in others):
            raise TableError(f"Writing {path} would replace another file of this run. Choose a new name.")
        check_folder(target.parent if path.is_symlink() else path.parent, path)
        if os.path.lexists(target) and not target.is_file():
            raise TableError(f"Cannot write {path}: it is not a regular file.")
        if target.exists() and _is_read_only(target):
            raise TableError(f"Cannot write {path}: it is read-only. Choose a new name, or make it writable.")
        # Only a trial finds what permissions do not show, such as a name that is too long.
        trial = _partial(target)
        trial.touch(exist_ok=False)
        trial.unlink()


def check_folder(folder: Path, path: Path) -> None:
    """Refuse a folder in which `path` cannot be created."""
    if not folder.is_dir():
        raise TableError(f"Cannot write {path}: there is no folder {folder}.")
    if _is_read_only(folder):
        raise TableError(f"Cannot write {path}: the folder {folder} is not writable.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, or of what it links to, once it is complete and on the disk."""
    check_writable(path)
    target = _real(path)
    partial = _partial(target)
    try:
        with _explaining(path):
            with partial.open("xb") as file:
                copy_access(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


def copy_access(source: Path, new: Path) -> None:
    """Give a new file the permissions of `source`, if that exists, and its group and owner where allowed."""
    if not source.exists():
        return
    old = source.stat()
    for owner, group in [(-1, old.st_gid), (old.st_uid, -1)] if hasattr(os, "chown") else []:
        with suppress(OSError):
            os.chown(new, owner, group)
    # Some file systems, such as FAT, have no permissions to set.
    if new.stat().st_mode != old.st_mode:
        new.chmod(stat.S_IMODE(old.st_mode))


def remove_partials(path: Path) -> None:
    """Remove what killed writers of `path` left. The caller knows that no other is at work."""
    target = _real(path)
    for partial in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 2 * _TOKEN_BYTES}.partial"):
        with suppress(OSError):
            partial.unlink()


def _partial(target: Path) -> Path:
    return target.with_name(f".{target.name}.{secrets.token_hex(_TOKEN_BYTES)}.partial")


def _real(path: Path) -> Path:
    # Unlike Path.resolve, this does not raise for a loop of links.
    return Path(os.path.realpath(path))


def _is_same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first == second


def _is_read_only(path: Path) -> bool:
    # The superuser has access to everything, but the mode still says what the file's owner wants.
    return not (os.access(path, os.W_OK) and path.stat().st_mode & _ANY_WRITER)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        raise TableError(f"Cannot write {path}: {cause.strerror or cause}.") from None
