"""Reads and writes wheels, as dictionaries of their files."""

import base64
import hashlib
import zipfile
from pathlib import Path

from fastnms.build.linker import Extension
from fastnms.cpu.loader import EXTENSION

Files = dict[str, bytes]

EXTENSION_STEM = EXTENSION.replace(".", "/")


def read(path: Path) -> Files:
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def write(folder: Path, pure: Files, library: Extension) -> Path:
    """The wheel that has a pure one's files, and the compiled kernels."""
    info = next(name for name in pure if name.endswith(".dist-info/METADATA")).partition("/")[0]
    tags = "".join(f"Tag: cp310-abi3-{tag}\n" for tag in library.platform_tags)
    description = f"Wheel-Version: 1.0\nGenerator: fastnms\nRoot-Is-Purelib: false\n{tags}"
    files = {EXTENSION_STEM + library.suffix: library.code, **pure}
    files[f"{info}/WHEEL"] = description.encode()
    files.pop(f"{info}/RECORD", None)
    records = [_record(name, content) for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*records, f"{info}/RECORD,,\n"]).encode()

    release, platforms = info.removesuffix(".dist-info"), ".".join(library.platform_tags)
    path = folder / f"{release}-cp310-abi3-{platforms}.whl"
    draft = path.with_suffix(".tmp")  # so that no partial wheel is left
    try:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, content in files.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = 0o100644 << 16  # a regular file that anyone may read
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
