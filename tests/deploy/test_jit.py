"""What the JIT provides to kernels, and what it says to users."""

import platform

import pytest

from fastnms.cpu.loader import TESTED_NUMBA
from tests.deploy import SMALL_STACK
from tests.deploy.toys import CHECK, copy_project, edit_entries, python_in

NEWER_NUMBA = "import numba; numba.__version__ = '0.99.0'"


@pytest.fixture
def project(tmp_path):
    return copy_project(tmp_path)


def error_of(project, code, **env):
    return python_in(project, "-c", code, succeeds=False, **env).stderr.splitlines()[-1]


def test_it_says_once_that_it_compiles(project):
    code = "import logging; logging.basicConfig()" + CHECK
    cold, warm = python_in(project, "-c", code), python_in(project, "-c", code)
    (notice,) = cold.stderr.splitlines()
    assert notice.startswith("WARNING:fastnms:") and "fastnms warmup" in notice
    assert warm.stderr == "" and warm.stdout == cold.stdout


def test_warmup_needs_no_notice(project):
    assert python_in(project, "-c", "import fastnms; fastnms.warmup()" + CHECK).stderr == ""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 CPU")
def test_numbas_variables_choose_the_cpu(project):
    done = python_in(project, "-c", CHECK, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="")
    assert done.stdout.split() == ["128", "True"]


@pytest.mark.parametrize(
    "damage",
    [
        "sys.modules['numba'] = None",
        "sys.modules['llvmlite'] = None",
        f"{NEWER_NUMBA}; sys.modules['numba.misc.appdirs'] = None",
        f"{NEWER_NUMBA}; del numba.core.codegen.JITCodeLibrary",
    ],
)
def test_a_missing_or_changed_numba_says_what_to_install(project, damage):
    assert f'pip install "{TESTED_NUMBA}"' in error_of(project, f"import sys\n{damage}{CHECK}")


@pytest.mark.parametrize("command", [["warmup"], ["export", "--out", "dist"], ["info"]])
def test_commands_without_numba(project, command):
    code = f"""
import sys
sys.modules["numba"] = sys.modules["llvmlite"] = None
from fastnms.tools.cli import main
main({command})
"""
    done = python_in(project, "-c", code, succeeds=command == ["info"])
    assert TESTED_NUMBA in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("symbol", ["no_such_function", "numba_frexp"])
def test_a_symbol_that_a_later_process_would_lack_is_named(project, symbol):
    edit_entries(project, "sched_yield", symbol)
    assert f"lacks {symbol}" in error_of(project, CHECK)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("value = wav(x)", "name 'wav' is not defined"),
        ("value = x.y", "Unknown attribute 'y'"),
        ("print(x); value = 0.0", "run it with FASTNMS_KERNELS=python"),
        ("breakpoint(); value = 0.0", "run it with FASTNMS_KERNELS=python"),
    ],
)
def test_a_slip_in_a_kernel_gets_numbas_message_and_line(project, line, message):
    edit_entries(project, "    return total(", f"    {line}\n    return total(")
    printed = python_in(project, "-c", CHECK, succeeds=False).stderr
    assert message in printed and line in printed and "entries.py" in printed
    assert "pip install" not in printed and "wave(options.x)" not in printed  # nor the caller


@pytest.mark.parametrize("env", [{"FASTNMS_KERNELS": "python"}, {"NUMBA_DISABLE_JIT": 1}])
def test_kernels_as_python_print_and_have_tracebacks(project, env):
    edit_entries(
        project, "    return total(", "    print('wave of', x); 1 / int(x - 3)\n    return total("
    )
    code = "from fastnms.cpu.loader import load; load('scaled')((3.0, 4, True))"
    done = python_in(project, "-c", code, succeeds=False, **env)
    assert done.stdout == "wave of 3.0\n"
    assert ", in wave" in done.stderr and done.stderr.splitlines()[-1].startswith("ZeroDivision")
    assert "plain Python" in python_in(project, "-m", "fastnms", "info", **env).stdout
    assert "nothing to compile" in python_in(project, "-m", "fastnms", "warmup", **env).stdout
    assert not (project / "cache").exists()


def test_a_build_that_the_install_lacks_is_named(project):
    assert "is 'avx'; this install has jit, python" in error_of(
        project, CHECK, FASTNMS_KERNELS="avx"
    )


def test_a_thread_with_a_small_stack_can_compile(project):
    code = f"""
import threading
from fastnms.cpu.loader import load
threading.stack_size({SMALL_STACK})
threading.Thread(target=lambda: print(*load("answer")())).start()
"""
    assert int(python_in(project, "-c", code).stdout) == 42
