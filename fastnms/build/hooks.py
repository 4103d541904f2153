"""What pip calls to build fastnms (PEP 517): setuptools, with the kernels added to its wheel."""

import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import build_meta
from setuptools.build_meta import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

from fastnms.build import BuildError, linker, wheel, workers
from fastnms.build.platforms import Platform, this_platform
from fastnms.cpu.loader import TESTED_NUMBA, needs_source

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

ConfigSettings = dict[str, str | list[str] | None] | None

_NEWEST_PYTHON = 3, 15  # that a Numba in TESTED_NUMBA runs on; pyproject.toml says so too


def _platform() -> Platform | None:
    """What to compile for, or None where the JIT serves."""
    if needs_source() or sys.version_info[:2] > _NEWEST_PYTHON:
        return None
    return this_platform()


def _lack_of_linker(platform: Platform) -> str | None:
    try:
        linker.require(platform)
    except BuildError as error:
        return str(error)
    return None


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    needed = build_meta.get_requires_for_build_wheel(config_settings)
    if platform := _platform():
        # Zig is a large download, so only a machine with no linker of its own gets it.
        needed += [TESTED_NUMBA, *([linker.ZIG] if _lack_of_linker(platform) else [])]
    return needed


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    platform = _platform()
    if platform and (lack := _lack_of_linker(platform) if find_spec("numba") else "no Numba"):
        print(f"fastnms: the kernels will be compiled on first use: {lack}", file=sys.stderr)
        platform = None
    if platform is None:
        return build_meta.build_wheel(wheel_directory, config_settings, metadata_directory)

    sys.path.insert(0, str(Path(__file__).parents[2]))  # for the compiling processes
    from fastnms.build import extension

    with TemporaryDirectory() as scratch:
        pure = build_meta.build_wheel(scratch, config_settings, metadata_directory)
        files = wheel.read(Path(scratch, pure))
    (library,) = extension.build([platform], workers.default_jobs())
    Path(wheel_directory).mkdir(parents=True, exist_ok=True)
    return wheel.write(Path(wheel_directory), files, library).name
