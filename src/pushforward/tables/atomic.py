"""Replacing a file so that a reader finds either the old one or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pushforward.errors import TableError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on the disk."""
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as cause:
        raise TableError(f"Cannot write {path}: {cause.strerror or cause}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
