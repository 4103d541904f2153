"""Runs Python in another process, as an install, a host program or a user's shell would."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# With the last one set, NumPy may use instructions that an emulated CPU lacks.
_UNSET = dict.fromkeys(["PYTEST_ADDOPTS", "PYTHONPATH", "FASTNMS_KERNELS", "OPENBLAS_CORETYPE"])


def run(*command, cwd=ROOT, env=None, succeeds=True):
    """`env` changes the environment, and None in it unsets a variable."""
    merged = os.environ | _UNSET | (env or {})
    done = subprocess.run(
        command,
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == (0 if succeeds else 1), done.stdout + done.stderr
    return done


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def needs_package(name):
    if not find_spec(name):
        pytest.skip(f"{name} is not installed")


def needs_program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")


def new_venv(folder, *requirements):
    """The `bin` of a fresh environment that holds these requirements."""
    python("-m", "venv", folder)
    run(folder / "bin" / "python", "-m", "pip", "install", "-q", *requirements, cwd=folder)
    return folder / "bin"
