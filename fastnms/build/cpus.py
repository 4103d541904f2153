"""What a named CPU needs of the machine that runs its code."""

import os
import subprocess
import sys
from functools import cache

from fastnms.build import BuildError
from fastnms.build.platforms import Platform


@cache
def features_of(platform: Platform, cpu: str) -> list[str] | None:
    """Its optional instruction sets, or None if LLVM knows no such CPU on this platform."""
    done = subprocess.run(
        [sys.executable, "-m", "fastnms.cpu.toolchain.machine", platform.triple, cpu],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    if cpu in ("", "help") or "not a recognized processor" in done.stderr:
        return None
    if done.returncode:
        raise BuildError(f"cannot compile for {cpu} on {platform.name}: {done.stderr.strip()}")
    # An older LLVM skips a feature that it has not heard of, with a warning, and never uses it.
    return [name for name in done.stdout.split() if f"'+{name}'" not in done.stderr]
