"""The release of what is committed, and its x86 wheel in an environment without Numba."""

import bisect
import json
import platform
import re
import shutil
import sys
import tarfile
import zipfile

import pytest

from bench.startup import EVERY_CALL, RUNNABLE, START
from fastnms.build.platforms import PLATFORMS
from tests.deploy.processes import ROOT, needs_package, needs_program, new_venv, python, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="runs the x86 wheel"
    ),
]

CPUS = PLATFORMS["linux-x86_64"].cpus


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    needs_program("git")
    folder = tmp_path_factory.mktemp("release")
    run("scripts/release", folder, env={"PYTHON": sys.executable})
    return folder


@pytest.fixture(scope="module")
def device(release, tmp_path_factory):
    """Runs a program of the wheel's environment, beside the tests but not the source."""
    folder = tmp_path_factory.mktemp("device")
    programs = new_venv(folder / "venv", "numpy", "pytest", "pytest-xdist", "hypothesis", "shapely")
    run(programs / "pip", "install", "--no-deps", *release.glob("*linux*x86_64.whl"))
    for part in "tests", "bench/data":
        shutil.copytree(ROOT / part, folder / part)

    def start(program, *arguments, launcher=(), succeeds=True, **env):
        command = *launcher, programs / program, *arguments
        return run(*command, cwd=folder, env=env, succeeds=succeeds)

    assert "No module" in start("python", "-c", "import numba", succeeds=False).stderr
    return start


def test_every_file_has_the_whole_package(release):
    committed = set(run("git", "ls-tree", "-r", "--name-only", "HEAD", "fastnms").stdout.split())
    (sdist,), wheels = release.glob("*.tar.gz"), list(release.glob("*.whl"))
    with tarfile.open(sdist) as archive:
        assert committed <= {name.partition("/")[2] for name in archive.getnames()}
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            assert committed <= set(archive.namelist())
        assert wheel.stat().st_size <= 5e6
    assert sorted(wheel.stem.split("-")[-1].partition(".")[0] for wheel in wheels) == [
        *("any", "manylinux2014_aarch64", "manylinux2014_x86_64", "win_amd64")
    ]


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_the_manylinux_tag_is_true(release, architecture):
    needs_package("auditwheel")
    shown = python("-m", "auditwheel", "show", *release.glob(f"*linux*{architecture}.whl")).stdout
    assert f'platform tag: "manylinux_2_17_{architecture}"' in " ".join(shown.split())


def test_windows_can_unwind_every_function_that_moves_the_stack_pointer(release, tmp_path):
    needs_program("objdump")
    with zipfile.ZipFile(*release.glob("*win_amd64.whl")) as archive:
        library = archive.extract("fastnms/cpu/_compiled.pyd", tmp_path)
    table = run("objdump", "-p", library).stdout.partition("The Function Table")[2]
    rows = re.findall(r"(?m)^ \w{16}:\t(\w{16}) (\w{16}) \w{16}$", table)
    bounds = [int(bound, 16) for row in rows for bound in row]
    code = run("objdump", "-d", "--no-show-raw-insn", library).stdout
    moves = re.findall(r"(?m)^ +(\w+):\t(?:push |sub .*,%rsp$)", code)
    assert len(moves) > 1000
    assert not [at for at in moves if bisect.bisect(bounds, int(at, 16)) % 2 == 0]


def test_the_abi3_tag_is_true(release):
    needs_package("abi3audit")
    python("-m", "abi3audit", "--strict", "--verbose", *release.glob("*abi3*.whl"))


@pytest.mark.hardware
@pytest.mark.parametrize("cpu", CPUS)
def test_each_build_passes_the_contract_with_the_bits_of_the_jit(device, cpu):
    runnable = device("python", "-c", RUNNABLE).stdout.split()
    if cpu not in runnable:
        pytest.skip(f"this CPU is older than {cpu}")
    shorter = {} if cpu == runnable[0] else {"FASTNMS_EXAMPLES": 20}
    device("pytest", "-n", "auto", "tests/contract", FASTNMS_KERNELS=cpu, **shorter)
    arguments = "-m", "tests.deploy.fingerprint"
    assert device("python", *arguments, FASTNMS_KERNELS=cpu).stdout == python(*arguments).stdout


def test_it_runs_on_a_cpu_without_avx(device):
    needs_program("qemu-x86_64-static")
    device("python", "-c", START % EVERY_CALL, launcher=["qemu-x86_64-static", "-cpu", "Nehalem"])


def test_first_results_take_little_memory_and_write_nothing(device, tmp_path):
    writes = """
import os, sys
def forbid(event, arguments):
    assert event != "os.mkdir" and (event != "open" or not arguments[2] & (os.O_WRONLY | os.O_RDWR))
sys.addaudithook(forbid)
"""
    done = device("python", "-c", writes + START % EVERY_CALL, HOME=tmp_path)
    assert json.loads(done.stdout)[1] < 40 and done.stderr == ""


def test_it_is_a_good_guest(device):
    device("pytest", "-n", "auto", "tests/deploy/test_guest.py::test_host")


def test_commands(device):
    assert "gaussian" in device("fastnms").stdout
    assert "compiled in the wheel" in device("fastnms", "info").stdout
    assert "already compiled" in device("fastnms", "warmup").stdout
    assert "numba>=" in device("fastnms", "export", "--out", "x", succeeds=False).stderr
    device("python", "-c", "import fastnms; fastnms.warmup()")
