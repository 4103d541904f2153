"""`fastnms export`."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryFile

from fastnms.build import BuildError
from fastnms.build.platforms import PLATFORMS, Platform, has_stable_abi, this_platform
from fastnms.cpu.loader import using_numba
from fastnms.tools import jobs

_EXAMPLES = (
    "generic, x86-64-v3 (AVX2) and x86-64-v4 (AVX-512) on x86_64; "
    "generic, cortex-a72 (Raspberry Pi 4) and cortex-a76 (Pi 5) on aarch64"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the wheel")
    parser.add_argument(
        "--platform",
        choices=PLATFORMS,
        help="where the wheel will run (default: here, or the Linux that has the CPU)",
    )
    parser.add_argument(
        "--cpu",
        metavar="NAME",
        help=f"LLVM's name for one CPU to build for: {_EXAMPLES} (default: any of the platform)",
    )
    parser.add_argument(
        "--symbols", action="store_true", help="keep the kernels' names, for a profiler on Linux"
    )
    jobs.add_arguments(parser)


def _platform(name: str | None, cpu: str | None) -> Platform:
    from fastnms.build.cpus import features_of

    platform = PLATFORMS[name] if name else this_platform()
    if cpu is None:
        if platform is None:
            raise BuildError(f"no wheel runs here: choose a --platform of {', '.join(PLATFORMS)}")
        return platform
    here = [platform] if platform else []
    others = [other for other in PLATFORMS.values() if not name and not other.is_windows]
    for candidate in here + others:
        if features_of(candidate, cpu) is not None:
            return candidate._replace(cpus=(cpu,))
    raise BuildError(
        f"LLVM knows no CPU {cpu!r} on {name or 'any platform'}. It knows {_EXAMPLES}."
    )


def run(options: argparse.Namespace) -> int:
    """Build a wheel that needs only NumPy, for this machine or another."""
    if not has_stable_abi():
        raise BuildError(
            "export needs 64-bit CPython with the GIL, and its wheels run only there. "
            "A free-threaded Python uses the JIT: see `fastnms warmup`."
        )
    with using_numba():
        from fastnms.build import exported, extension, wheel

    platform = _platform(options.platform, options.cpu)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=options.out).close()  # fail now, and not after compiling
        (library,) = extension.build([platform], options.jobs, options.symbols)
        print(wheel.write(options.out, exported.files(options.cpu or "portable"), library))
    except OSError as error:
        sys.exit(f"fastnms: {error}")
    return 0
