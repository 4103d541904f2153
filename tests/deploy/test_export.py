"""`fastnms export`: its refusals, and the wheel in an environment without Numba."""

import os
import platform
import shutil
import sys

import pytest

from fastnms.cpu import features
from tests.deploy.processes import ROOT, needs_program, new_venv, python, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="export is for Linux")

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")

CALL = "import fastnms; print(fastnms.nms([[0, 0, 9, 9]] * 2, [0.1, 0.9]))"


def export(out, *arguments, **options):
    return python("-m", "fastnms", "export", "--out", out, *arguments, **options)


def refusal(out, *arguments, **env):
    message = export(out, *arguments, env=env, succeeds=False).stderr
    assert message.startswith("fastnms: ") and "Traceback" not in message
    return message


def test_an_unknown_cpu_is_named(tmp_path):
    message = refusal(tmp_path, "--cpu", "pentium9000")
    assert "pentium9000" in message and "cortex-a72" in message


@pytest.mark.parametrize("env", [{"PATH": "", "CC": None}, {"CC": "false"}], ids=["none", "broken"])
def test_a_missing_compiler_is_named(tmp_path, env):
    assert "C compiler" in refusal(tmp_path, **env)
    assert not any(tmp_path.iterdir())


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "taken").touch()
    assert "taken" in refusal(tmp_path / "taken")


@on_x86
@pytest.mark.parametrize(
    ("cpu", "adjustments", "has", "lacks"),
    [
        ("x86-64-v2", "", "sse4.2", "avx"),
        ("haswell", "", "bmi2", "avx512f"),
        ("skylake-avx512", "", "avx512vl", "avx512vbmi"),
        ("skylake-avx512", "-avx512f", "avx2", "avx512vl"),
    ],
)
def test_the_features_of_a_named_cpu(cpu, adjustments, has, lacks):
    env = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": adjustments}
    found = python("-m", "fastnms.cpu.compiler.target", env=env).stdout.split()
    assert has in found and lacks not in found


@on_x86
def test_avx_counts_only_if_the_system_saves_its_registers():
    assert features.lacking(["sse4.2", "avx"], 2 ** (64 * 7) - 1) == ["avx"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    printed = export(out).stdout
    (made,) = out.iterdir()
    assert printed == f"{made}\n"
    return made


@pytest.fixture(scope="module")
def device(wheel, tmp_path_factory):
    """Runs a program of the wheel's environment, beside the tests but not the source."""
    folder = tmp_path_factory.mktemp("device")
    programs = new_venv(folder / "venv", wheel, "pytest", "hypothesis", "shapely")
    for part in "tests", "bench/data":
        shutil.copytree(ROOT / part, folder / part)

    def start(program, *arguments, launcher=(), succeeds=True):
        return run(*launcher, programs / program, *arguments, cwd=folder, succeeds=succeeds)

    return start


@pytest.mark.slow
class TestTheWheel:
    def test_is_small_and_needs_no_numba(self, wheel, device):
        assert os.path.getsize(wheel) <= 5e6
        assert "Requires: numpy\n" in device("pip", "show", "fastnms").stdout
        assert "No module" in device("python", "-c", "import numba", succeeds=False).stderr

    def test_passes_the_contract(self, device):
        device("python", "-m", "pytest", "tests/contract")

    def test_is_a_good_guest(self, device):
        device("python", "-m", "pytest", "tests/deploy/test_guest.py::test_host")

    def test_gives_the_same_bits_as_the_jit(self, device):
        arguments = "-m", "tests.deploy.fingerprint"
        assert device("python", *arguments).stdout == python(*arguments).stdout != ""

    def test_commands(self, device):
        assert "gaussian" in device("fastnms").stdout
        assert "exported for" in device("fastnms", "info").stdout
        assert "already compiled" in device("fastnms", "warmup").stdout
        assert "has Numba" in device("fastnms", "export", "--out", "x", succeeds=False).stderr
        device("python", "-c", "import fastnms; fastnms.warmup()")

    def test_reads_this_cpu_as_llvm_does(self, device):
        from llvmlite import binding as llvm

        code = "from fastnms.cpu import _exported as e, features as f; print(f.capabilities(e))"
        present = int(device("python", "-c", code).stdout)
        known = {k: has for k, has in llvm.get_host_cpu_features().items() if k in features.masks()}
        assert set(features.lacking(known, present)) == {k for k in known if not known[k]}

    @on_x86
    def test_an_older_cpu_gets_an_error_and_not_a_signal(self, device):
        needs_program("qemu-x86_64-static")
        older = ["qemu-x86_64-static", "-cpu", "Nehalem"]
        error = device("python", "-c", CALL, launcher=older, succeeds=False).stderr.splitlines()[-1]
        assert error.startswith("RuntimeError") and "avx2" in error and "sse4.2" not in error
        assert "cannot run" in device("python", "-m", "fastnms", "info", launcher=older).stdout
