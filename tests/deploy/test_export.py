"""`fastnms export`, on toy entries: its refusals, and its wheels."""

import platform
import re
import sys
import zipfile
from types import ModuleType

import pytest

from fastnms.build import cpus, linker
from fastnms.build.platforms import PLATFORMS
from fastnms.cpu import features
from tests.deploy.processes import ROOT, needs_package, needs_program, python
from tests.deploy.toys import CHECK, copy_project, edit_entries, python_in

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="runs x86 wheels for Linux"
)

WITHOUT_ZIG = "sys.modules['ziglang'] = None"


@pytest.fixture
def project(tmp_path):
    return copy_project(tmp_path)


def export(project, *arguments, setup="", **options):
    code = f"import sys\n{setup}\nfrom fastnms.tools.cli import main\nmain()"
    command = "export", "--out", "dist", "--jobs", "1", *arguments
    return python_in(project, "-c", code, *command, **options)


def wheel_of(project, *arguments, **options):
    printed = export(project, *arguments, **options).stdout
    (made,) = (project / "dist").iterdir()
    assert printed == f"dist/{made.name}\n"
    return made


def refusal(project, *arguments, **options):
    done = export(project, *arguments, succeeds=False, **options)
    assert "Traceback" not in done.stderr and not list(project.glob("dist/*"))
    return done.stderr.partition("fastnms: ")[2]


def install(wheel, *options):
    folder = wheel.parents[1] / "installed"
    python("-m", "pip", "install", "--no-deps", "--target", folder, *options, wheel)
    return folder


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    needs_package("ziglang")
    return wheel_of(copy_project(tmp_path_factory.mktemp("portable")))


@pytest.fixture(scope="module")
def layer(portable):
    """Installed as for a Lambda layer."""
    return install(portable, "--platform", "manylinux2014_x86_64", "--python-version", "3.13")


def test_it_depends_on_numpy_alone(portable):
    with zipfile.ZipFile(portable) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        metadata = archive.read(name).decode()
    (numpy,) = re.findall("Requires-Dist: (.*)", metadata)
    (pythons,) = re.findall("Requires-Python: (.*)", metadata)
    project = (ROOT / "pyproject.toml").read_text()
    assert f'dependencies = ["{numpy}"' in project and f'requires-python = "{pythons}"' in project


def test_the_extra_is_the_linker_that_pip_asks_for():
    assert f'export = ["{linker.ZIG}"]' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("cpu", "bits"), [("Nehalem", 128), ("SandyBridge", 128), ("Haswell", 256)]
)
def test_each_cpu_gets_the_best_build_that_it_can_run(layer, cpu, bits):
    needs_program("qemu-x86_64-static")
    done = python_in(layer, "-c", CHECK, launcher=["qemu-x86_64-static", "-cpu", cpu])
    assert done.stdout.split() == [str(bits), "False"]


def test_it_reads_this_cpu_as_llvm_does(layer):
    from llvmlite import binding as llvm

    host = llvm.get_host_cpu_features()
    known = [name for name in features.MASKS["x86_64"] if name in host]
    code = (
        f"from fastnms.cpu import _compiled, features; print(features.lacking({known}, _compiled))"
    )
    assert python_in(layer, "-c", code).stdout == f"{[name for name in known if not host[name]]}\n"


def test_a_build_or_the_jit_can_be_asked_for(layer):
    assert python_in(layer, "-c", CHECK, FASTNMS_KERNELS="x86-64").stdout == "128 False\n"
    assert python_in(layer, "-c", CHECK, FASTNMS_KERNELS="jit").stdout.endswith(" True\n")
    assert "JIT" in python_in(layer, "-m", "fastnms", "info", FASTNMS_KERNELS="jit").stdout


def test_a_disabled_jit_leaves_a_wheels_kernels_compiled(layer):
    assert python_in(layer, "-c", CHECK, NUMBA_DISABLE_JIT=1).stdout.endswith(" False\n")


def test_a_disabled_jit_is_named_if_a_wheel_gets_a_function_as_metric(layer):
    code = """
import numpy as np
from fastnms.cpu.own_metric import OwnMetric
OwnMetric(lambda a, b: a == b, np.arange(3))
"""
    error = python_in(layer, "-c", code, succeeds=False, NUMBA_DISABLE_JIT=1).stderr
    assert error.splitlines()[-1].startswith("RuntimeError: NUMBA_DISABLE_JIT")
    python_in(layer, "-c", code, NUMBA_DISABLE_JIT=1, FASTNMS_KERNELS="python")


def test_a_function_as_metric_waits_while_another_thread_imports_numba(layer):
    code = """
import sys
from concurrent.futures import ThreadPoolExecutor, wait
import numpy as np
from fastnms.cpu.own_metric import OwnMetric
pool, calls = ThreadPoolExecutor(), []
def call():
    return len(OwnMetric(lambda a, b: a == b, np.arange(3)).rows[0])
def on_event(event, arguments):
    if event == "import" and arguments[0].startswith("numba.") and not calls:
        calls.append(pool.submit(call))
        wait(calls, timeout=0.5)
sys.addaudithook(on_event)
print(call(), calls[0].result())
"""
    assert python_in(layer, "-c", code).stdout == "3 3\n"


@pytest.mark.parametrize("setup", ["", WITHOUT_ZIG], ids=["zig", "cc"])
def test_kernels_keep_their_names_for_a_profiler_only_if_asked(project, portable, setup):
    needs_program("cc")
    named = wheel_of(project, "--cpu", "x86-64", "--symbols", setup=setup, CC=None)
    for made, expected in (named, True), (portable, False):
        with zipfile.ZipFile(made) as archive:
            library = archive.read("fastnms/cpu/_compiled.abi3.so")
        assert (b"7entries6scaled" in library) == expected


def test_an_install_with_kernels_exports_for_a_pi(layer):
    made = wheel_of(layer, "--cpu", "cortex-a72")
    assert "+cortex.a72-cp310-abi3-manylinux2014_aarch64." in made.name
    with zipfile.ZipFile(made) as archive:
        (library,) = (archive.read(name) for name in archive.namelist() if name.endswith(".so"))
    assert library[18] == 183  # ELF's number for aarch64


def test_an_older_cpu_gets_an_error_and_not_a_signal(project):
    """It also shows that the system's compiler can link."""
    needs_program("qemu-x86_64-static")
    needs_program("cc")
    folder = install(wheel_of(project, "--cpu", "x86-64-v3", setup=WITHOUT_ZIG, CC=None))
    newer, older = (["qemu-x86_64-static", "-cpu", cpu] for cpu in ("Haswell", "Nehalem"))
    assert python_in(folder, "-c", CHECK, launcher=newer).stdout == "256 False\n"
    error = python_in(folder, "-c", CHECK, launcher=older, succeeds=False).stderr.splitlines()[-1]
    assert "avx2" in error and "sse4.2" not in error
    assert "cannot run" in python_in(folder, "-m", "fastnms", "info", launcher=older).stdout


def test_windows_gets_its_own_names(project):
    needs_package("ziglang")
    with zipfile.ZipFile(wheel_of(project, "--platform", "windows-x86_64")) as archive:
        library = archive.read("fastnms/cpu/_compiled.pyd")
    for name in b"python3.dll", b"SwitchToThread", b"_timespec64_get", b"__chkstk":
        assert name in library
    assert b"madvise" not in library and b"sigprocmask" not in library


@pytest.mark.parametrize(
    ("symbol", "arguments", "setup"),
    [
        ("getrandom", ["--platform", "linux-aarch64"], ""),  # it is newer than glibc 2.17
        ("getrandom", ["--platform", "windows-x86_64"], ""),
        ("PyNo_SuchFunction", ["--cpu", "generic"], ""),
        ("no_such_function", ["--cpu", "generic"], WITHOUT_ZIG),
    ],
)
def test_a_symbol_that_users_would_lack_fails_the_build(project, symbol, arguments, setup):
    needs_package("ziglang")
    needs_program("cc")
    edit_entries(project, "sched_yield", symbol)
    assert symbol in refusal(project, *arguments, setup=setup)


def test_an_unknown_cpu_is_named(project):
    message = refusal(project, "--cpu", "pentium9000")
    assert "pentium9000" in message and "cortex-a72" in message
    assert "windows" in refusal(project, "--cpu", "cortex-a72", "--platform", "windows-x86_64")


@pytest.mark.parametrize(
    ("arguments", "env"),
    [([], {"PATH": "", "CC": None}), ([], {"CC": "false"}), (["--cpu", "cortex-a72"], {})],
    ids=["none", "broken", "foreign"],
)
def test_a_missing_linker_is_named(project, arguments, env):
    assert '".[export]"' in refusal(project, *arguments, setup=WITHOUT_ZIG, **env)


def test_free_threaded_python_is_refused(project):
    setup = "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1"
    assert "free-threaded" in refusal(project, setup=setup)


def test_a_file_in_the_way_is_named(project):
    (project / "dist").touch()
    assert "dist" in refusal(project)


@pytest.mark.parametrize(
    ("name", "cpu", "has", "lacks"),
    [
        ("linux-x86_64", "x86-64-v2", "sse4.2", "avx"),
        ("windows-x86_64", "haswell", "bmi2", "avx512f"),
        ("linux-x86_64", "skylake-avx512", "avx512vl", "avx512vbmi"),
        ("linux-aarch64", "cortex-a76", "lse", "sve"),
    ],
)
def test_the_features_of_a_named_cpu(name, cpu, has, lacks):
    found = cpus.features_of(PLATFORMS[name], cpu)
    assert has in found and lacks not in found


@pytest.mark.parametrize("name", PLATFORMS)
def test_the_last_build_of_a_platform_needs_nothing(name):
    assert cpus.features_of(PLATFORMS[name], PLATFORMS[name].cpus[-1]) == []


def test_avx_counts_only_if_the_system_saves_its_registers(monkeypatch):
    extension = ModuleType("extension")
    extension.ARCHITECTURE = "x86_64"
    monkeypatch.setattr(features, "capabilities", lambda _: 2 ** (64 * 7) - 1)
    assert features.lacking(["sse4.2", "avx"], extension) == ["avx"]
