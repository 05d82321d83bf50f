"""What a file carries beside its graphs: metadata buffers, and a zip archive at its end."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterable, Sequence

from ...errors import LimitError, ModelError, Refusal
from ...limits import Limits
from .encoder import Bytes
from .operators import Code
from .origins import StoredModel
from .port_metadata import for_ports
from .subgraph_writer import Subgraph
from .versions import first_release

_RUNTIME_VERSION, _MEMORY_PLAN, BUFFER_LOCATION = "min_runtime_version", "OfflineMemoryAllocation", "buffer_location"
_PORTS, _COMPRESSION = "TFLITE_METADATA", "COMPRESSION_METADATA"
# These number the tensors or the operators. Without the last, a runtime keeps the ops with effects in the file's order.
_OUTDATED_BY_EDITS = (_RUNTIME_VERSION, _MEMORY_PLAN, "model_control_dependencies")
_ZIP_END, _ZIP_END_SIZE = b"PK\x05\x06", 22


def metadata(stored: StoredModel, subgraphs: Sequence[Subgraph], codes: Iterable[Code]) -> list[tuple[str, Bytes]]:
    """The entries to write. Those that describe the tensors or the ops are brought up to date, or left out."""
    pristine = all(sub.pristine for sub in subgraphs) and len(subgraphs) == len(stored.table.get("subgraphs", ()))
    entries: list[tuple[str, Bytes]] = []
    for entry in stored.table.get("metadata", ()):
        name, data = entry.get("name", ""), stored.buffers[entry.get("buffer", 0)] or b""
        if name == _MEMORY_PLAN and not pristine and any(code.custom == "ethos-u" for code in codes):
            raise Refusal("The model was compiled for Ethos-U with a fixed memory plan, so it cannot be changed.")
        if name == _COMPRESSION:
            raise Refusal("The model's tensors are compressed for TFLite Micro. Repair it before it is compressed.")
        if name == _PORTS:
            data = for_ports(data, [sub for sub in subgraphs if sub.is_entry])
        if name != BUFFER_LOCATION and (pristine or name not in _OUTDATED_BY_EDITS):
            entries.append((name, data))
    if not pristine:
        newest = max([first_release(code.builtin, code.version) or () for code in codes], default=())
        entries.insert(0, (_RUNTIME_VERSION, ".".join(map(str, newest)).encode().ljust(16, b"\0")))
    return entries


class _Tail(io.BytesIO):
    """The end of a file whose first `start` bytes are elsewhere. A zip's offsets count from the start of the file."""

    def __init__(self, start: int) -> None:
        super().__init__()
        self._start = start

    def tell(self) -> int:
        return super().tell() + self._start

    def seek(self, position: int, whence: int = 0) -> int:
        return super().seek(position - self._start if whence == 0 else position, whence) + self._start


def appended_archive(file: memoryview, start: int, limits: Limits) -> bytes:
    """The zip at the end of `file`, as it must be to follow `start` bytes; empty if there is none."""
    tail = bytes(file[-(_ZIP_END_SIZE + 0xFFFF) :])
    record = tail[tail.rfind(_ZIP_END) :] if _ZIP_END in tail else b""
    if len(record) != _ZIP_END_SIZE + int.from_bytes(record[20:22], "little"):
        return b""
    import zipfile
    import zlib

    output = _Tail(start)
    try:
        with zipfile.ZipFile(io.BytesIO(file)) as old, zipfile.ZipFile(output, "w") as new:
            if sum(member.file_size for member in old.infolist()) > limits.unpacked_bytes:
                raise LimitError(f"the files appended to the model are too large; {limits.describe('unpacked_bytes')}")
            new.comment = old.comment
            for member in old.infolist():
                new.writestr(member, old.read(member))
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError, struct.error) as error:
        raise ModelError(f"the zip archive at the end of the model is damaged: {error}") from error
    return output.getvalue()
