"""Archives and C arrays around a file's bytes."""

import io
import tarfile
import zipfile


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(members, mode="w"):
    """A member whose content is a `str` is a link to that path."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname = tarfile.SYMTYPE, data
                archive.addfile(info)
            else:
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def numbers(data, form="0x{:02x}"):
    return ",\n".join(", ".join(map(form.format, data[start : start + 12])) for start in range(0, len(data), 12))


def c_array(data, name="model"):
    return f"unsigned char {name}[] = {{\n{numbers(data)}\n}};\nunsigned int {name}_len = {len(data)};\n"
