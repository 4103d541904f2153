"""Packs this package and its extension module as a wheel that depends on NumPy alone."""

import base64
import hashlib
import re
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

import fastnms

_PACKAGE = Path(fastnms.__file__).parent


def _sources() -> dict[str, bytes]:
    return {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(_PACKAGE).parts
    }


def _license() -> str:
    if (_PACKAGE.parent / "pyproject.toml").exists():  # a checkout
        return (_PACKAGE.parent / "LICENSE").read_text()
    return metadata.distribution("fastnms").read_text("licenses/LICENSE") or ""


def _description(version: str, tag: str) -> dict[str, str]:
    return {
        "METADATA": (
            f"Metadata-Version: 2.1\nName: fastnms\nVersion: {version}\n"
            "Summary: Exact non-maximum suppression, compiled ahead of time\nLicense: MIT\n"
            "Requires-Python: >=3.10\nRequires-Dist: numpy>=1.26\n"
        ),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: fastnms\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\nfastnms = fastnms.tools.cli:main\n",
        "LICENSE": _license(),
    }


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def write(folder: Path, cpu: str, additions: dict[str, bytes]) -> Path:
    """The CPU's name goes into the version, so that pip tells one build from another."""
    version = f"{fastnms.__version__}+{re.sub('[^a-z0-9]+', '.', cpu)}"
    tag = f"cp310-abi3-{sysconfig.get_platform().replace('-', '_')}"
    info = f"fastnms-{version}.dist-info"
    files = _sources() | additions
    files |= {f"{info}/{name}": text.encode() for name, text in _description(version, tag).items()}
    records = [_record(name, content) for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*records, f"{info}/RECORD,,\n"]).encode()

    path = folder / f"fastnms-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o100644 << 16  # a regular file that anyone may read
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return path
