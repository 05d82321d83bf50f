"""Getting bytes from the disk, and onto it."""

from __future__ import annotations

import codecs
import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ModelError, UsageError

# Below this, reading is as quick as mapping, and holds no file descriptor.
_MAPPED_FROM = 1 << 20
# Windows cannot rename, replace or delete a file while it is mapped, and a model keeps its views.
_MAY_MAP = os.name != "nt"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def map_file(path: Path) -> memoryview:
    """A read-only view of a file. A large one is mapped, so that only what is used is ever read."""
    try:
        with path.open("rb") as file:
            if _MAY_MAP and os.fstat(file.fileno()).st_size >= _MAPPED_FROM:
                with suppress(OSError):  # some file systems cannot map
                    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            return memoryview(file.read())
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


def decode_text(data: memoryview) -> str:
    """Text in whichever encoding an editor or a shell saved it, with plain line ends."""
    head = bytes(data[:4])
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), "utf-8-sig")
    if len(head) == 4 and head.count(0) == 2 and head[0::2].count(0) != 1 and encoding == "utf-8-sig":
        encoding = "utf-16-le" if head[0] else "utf-16-be"
    return str(data, encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def staged_output(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary file beside `path`, which takes its place and its mode only if the block ends without an error."""
    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise UsageError(f"cannot write {path}: it is {'a folder' if final.is_dir() else 'not a regular file'}")
    if not final.parent.is_dir():
        raise UsageError(f"cannot write {path}: the folder {final.parent} does not exist")
    staged = final.with_name(f".surgery-{os.urandom(6).hex()}{final.suffix}")
    try:
        mode = stat.S_IMODE(final.stat().st_mode) if final.exists() else None
        staged.touch(0o666 if mode is None else 0o600, exist_ok=False)
        yield staged
        if mode is not None:
            with suppress(OSError):  # some file systems have no modes
                staged.chmod(mode)
        os.replace(staged, final)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            staged.unlink()
