"""`fastnms export`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fastnms.cpu import loader
from fastnms.cpu.features import masks
from fastnms.tools import workers

_EXAMPLES = (
    "generic, x86-64-v3 (AVX2) and x86-64-v4 (AVX-512) on x86-64; "
    "generic, cortex-a72 (Raspberry Pi 4) and cortex-a76 (Pi 5) on aarch64"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the wheel")
    parser.add_argument(
        "--cpu",
        metavar="NAME",
        help=f"LLVM's name for a CPU of this architecture: {_EXAMPLES} (default: this machine's)",
    )
    workers.add_arguments(parser)


def _settings(cpu: str | None) -> dict[str, str]:
    """The environment in which Numba compiles for `cpu`."""
    chosen = {} if cpu is None else {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    return {"NUMBA_BOUNDSCHECK": "0", "NUMBA_OPT": "3"} | chosen


def _identify(cpu: str | None) -> tuple[str, list[str]]:
    """The target's name and its features."""
    done = subprocess.run(
        [sys.executable, "-m", "fastnms.cpu.compiler.target"],
        env=os.environ | _settings(cpu) | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if cpu in ("", "help") or "not a recognized processor" in done.stderr:
        sys.exit(f"fastnms: LLVM knows no {os.uname().machine} CPU {cpu!r}. It knows {_EXAMPLES}.")
    if done.returncode:
        sys.exit(f"fastnms: cannot compile for {cpu or 'this CPU'}: {done.stderr.strip()}")
    name, *features = done.stdout.split()
    # An older LLVM skips a feature that it has not heard of, with a warning, and never uses it.
    return name, [feature for feature in features if f"'+{feature}'" not in done.stderr]


def _object_code(name: str) -> bytes:
    from fastnms.cpu.compiler.extension import object_code

    return object_code(name)


def run(options: argparse.Namespace) -> int:
    """Compile the CPU kernels ahead of time, into a wheel that needs only NumPy."""
    if loader.is_exported():
        sys.exit("fastnms: this is an exported build; export from an install that has Numba")
    if sys.platform != "linux" or not masks() or sys.maxsize < 2**32:
        sys.exit("fastnms: export works on 64-bit Linux, for x86-64 and aarch64")
    from fastnms.cpu.compiler import extension
    from fastnms.tools import wheel

    cpu, features = _identify(options.cpu)
    names, settings = loader.entry_names(), _settings(options.cpu)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=options.out) as scratch:
            folder = Path(scratch)
            extension.start_module(folder, names, cpu, features)  # first: it fails soonest
            objects = workers.map_entries(_object_code, names, options.jobs, settings)
            for name, code in objects.items():
                (folder / f"{name}.o").write_bytes(code)
            module = {f"fastnms/cpu/{extension.FILE_NAME}": extension.link(folder)}
            made = wheel.write(folder, cpu, module)
            print(made.replace(options.out / made.name))  # so that no partial wheel is left
    except (extension.BuildError, OSError) as error:
        sys.exit(f"fastnms: {error}")
    return 0
