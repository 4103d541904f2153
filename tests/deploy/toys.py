"""Copies of the project whose entries are those of `toy_entries.py`."""

import shutil
import sys

from tests.deploy.processes import ROOT, run

# It prints the vectors' width, and whether Numba was needed.
CHECK = """
import math, sys, threading, time
from fastnms.cpu import features, loader
wave = math.exp(math.sin(2)) + math.cos(2) * math.log(math.sqrt(2))
value, thread = loader.load("scaled")((2.0, 4, True))
assert abs(value + 1e12 * wave / 4) <= 2 and thread == threading.get_ident()
assert int(time.time()) - 1 <= loader.load("now")()[0] <= time.time() + 1
if build := loader.chosen_build():
    print(features.vector_bits(build.features), "numba" in sys.modules)
else:
    from fastnms.cpu.toolchain import machine
    print(machine.vector_bits(machine.host()), True)
"""


def copy_project(root):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "fastnms", root / "fastnms", ignore=ignored)
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, root)
    shutil.copy(ROOT / "tests" / "deploy" / "toy_entries.py", package / "cpu" / "entries.py")
    return root


def edit_entries(root, old, new):
    path = root / "fastnms" / "cpu" / "entries.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def python_in(folder, *arguments, launcher=(), succeeds=True, **env):
    """This Python, with the fastnms that lies in `folder`."""
    env = {"NUMBA_CACHE_DIR": folder / "cache"} | env
    command = *launcher, sys.executable, "-B", *arguments
    return run(*command, cwd=folder, env=env, succeeds=succeeds)
