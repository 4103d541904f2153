"""`import fastnms` stays light. `lint-imports` holds the layers, by `pyproject.toml`."""

import subprocess
import sys
from pathlib import Path

import fastnms

PACKAGE = Path(fastnms.__file__).parent


def test_importing_the_package_loads_only_numpy_and_light_modules_of_its_own():
    script = "import sys, numpy; old = {*sys.modules}; import fastnms; print(*{*sys.modules} - old)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True)
    loaded = set(printed.split())
    packages = {name.partition(".")[0] for name in loaded}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"fastnms"}

    heavy = (
        "compare",
        "tools",
        "cpu.lang",
        "cpu.toolchain",
        "cpu.entries",
        "build",
        "cuda.kernels",
        "cuda.runtime",
    )
    assert not loaded & {f"fastnms.{name}" for name in heavy}
