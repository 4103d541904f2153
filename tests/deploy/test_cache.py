"""The disk cache in the places where Numba's own fails. Each case has its own copy of fastnms."""

import ast
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.deploy.processes import ROOT, needs_program
from tests.deploy.toys import copy_project, edit_entries, python_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets up Linux's limits and paths")

CALL = """
import logging, sys
from fastnms.cpu.loader import load
logging.getLogger("fastnms").addHandler(logging.NullHandler())
assert load({entry!r})()[0] >= 42
print("compiled" if "fastnms.cpu.toolchain.frontend" in sys.modules else "loaded")
"""

WARMUP = """
from fastnms.tools.cli import main
raise SystemExit(main(["warmup", "--jobs", "2"]))
"""

# Writes stop partway, as they do when a disk fills up.
FULL_DISK = """
import atexit, resource
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
atexit.register(resource.setrlimit, resource.RLIMIT_FSIZE, limits)  # before coverage is saved
"""


class Install:
    """A folder with the package and a home in it."""

    def __init__(self, root):
        self.root, self.package, self.home = root, root / "fastnms", root / "home"
        self.launcher = []
        self.env = {"HOME": self.home, "XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}

    def python(self, *arguments, succeeds=True):
        return python_in(
            self.root, *arguments, launcher=self.launcher, succeeds=succeeds, **self.env
        )

    def call(self, setup="", entry="answer"):
        done = self.python("-c", setup + CALL.format(entry=entry))
        assert done.stderr == ""
        return done.stdout.strip()

    def info(self):
        return self.python("-m", "fastnms", "info").stdout

    def entries(self):
        return sorted(self.root.glob("**/fastnms-*/*"))

    def lock(self, folder):
        for path in [folder, *folder.rglob("*")]:
            path.chmod(0o555)
        if os.geteuid() == 0:  # take away root's power to ignore permissions
            needs_program("setpriv")
            self.launcher = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
        attempt = self.python("-c", f"open({str(folder / 'new')!r}, 'w')", succeeds=False)
        assert "PermissionError" in attempt.stderr


def fresh_install(root):
    copy_project(root)
    (root / "home").mkdir()
    return Install(root)


@pytest.fixture
def cold(tmp_path):
    return fresh_install(tmp_path)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    install = fresh_install(tmp_path_factory.mktemp("filled"))
    assert install.call() == "compiled"
    return install


@pytest.fixture
def warm(filled, tmp_path):
    """An install whose cache was filled elsewhere, as in an image build."""
    return Install(shutil.copytree(filled.root, tmp_path / "moved"))


def test_a_call_compiles_only_its_own_kernel_and_only_once(warm):
    assert len(warm.entries()) == 1
    assert warm.call() == "loaded"
    assert "cache    1 of" in warm.info()


def test_read_only_with_no_cache(cold):
    cold.lock(cold.root)
    assert cold.call() == "compiled"
    assert "no folder is writable" in cold.info()
    assert "NUMBA_CACHE_DIR" in cold.python("-c", WARMUP, succeeds=False).stderr


def test_read_only_with_a_filled_cache(warm):
    warm.lock(warm.root)
    assert warm.call() == "loaded"


def test_read_only_package_caches_in_the_home(cold):
    cold.lock(cold.package)
    assert [cold.call(), cold.call()] == ["compiled", "loaded"]
    assert [entry.is_relative_to(cold.home) for entry in cold.entries()] == [True]


def test_a_user_with_no_home_leaves_nothing_in_the_working_directory(cold):
    cold.lock(cold.package)
    cold.env["HOME"] = None
    assert cold.call("import pwd; pwd.getpwuid = {}.__getitem__") == "compiled"
    assert cold.entries() == []


def test_full_disk(cold):
    assert cold.call(FULL_DISK) == "compiled"
    assert cold.entries() == []
    assert "has room" in cold.python("-c", FULL_DISK + WARMUP, succeeds=False).stderr


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:99] + bytes(256) + data[355:]],
    ids=["truncated", "zeroed"],
)
def test_a_damaged_entry_heals(warm, damage):
    (entry,) = warm.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [warm.call(), warm.call()] == ["compiled", "loaded"]


def test_an_entry_under_another_name_is_not_run(warm):
    (entry,) = warm.entries()
    crossed = entry.with_name("now")
    shutil.copy(entry, crossed)
    assert warm.call(entry="now") == "compiled"


@pytest.mark.parametrize("package", ["numba", "llvmlite"])
def test_an_upgrade_compiles_anew(warm, package):
    assert warm.call(f"import {package}; {package}.__version__ += '.1'") == "compiled"


def imported_by(path, root, found):
    """The package's source files that a file imports from, directly or not."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastnms."):
            module = root.joinpath(*node.module.split("."))
            named = [module / f"{name.name}.py" for name in node.names]
            sources = [*named, module.with_suffix(".py"), module / "__init__.py"]
            for source in filter(os.path.exists, sources):
                if source not in found:
                    found.add(source)
                    imported_by(source, root, found)
    return found


EDIT_EACH = """
import sys
from fastnms.cpu.toolchain import cache
for path in sys.argv[1:]:
    before = cache.folders()
    with open(path, "a") as source:
        source.write("# edited\\n")
    cache.folders.cache_clear()
    assert not set(before) & set(cache.folders()), path
"""


def test_an_edit_to_any_kernel_file_compiles_anew(warm):
    entries = ROOT / "fastnms" / "cpu" / "entries.py"
    sources = [path.relative_to(ROOT) for path in imported_by(entries, ROOT, {entries})]
    assert {"cpu", "rules"} <= {path.parts[1] for path in sources}
    warm.python("-c", EDIT_EACH, *sources)
    assert warm.call() == "compiled"


def test_processes_that_fill_it_at_once(cold):
    names = ["answer", "now"] * 2
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda entry: cold.call(entry=entry), names))
    assert len(cold.entries()) == 2
    assert [cold.call(entry="answer"), cold.call(entry="now")] == ["loaded", "loaded"]


def test_warmup_fills_the_chosen_folder(cold):
    cold.env["NUMBA_CACHE_DIR"] = chosen = cold.root / "chosen"
    done = cold.python("-c", WARMUP)
    assert "[3/3]" in done.stderr and str(chosen) in done.stdout
    assert [entry.is_relative_to(chosen) for entry in cold.entries()] == [True] * 3
    assert cold.call(entry="now") == "loaded"


def zipped(root, name, answer):
    """An archive of fastnms whose entry `answer` gives this one."""
    source = copy_project(root / name)
    edit_entries(source, "(42,)", f"({answer},)")
    return shutil.make_archive(root / name, "zip", source, "fastnms")


def test_two_zipped_installs_with_one_cache(tmp_path):
    archives = {answer: zipped(tmp_path, f"gives{answer}", answer) for answer in (128, 129)}
    code = CALL.format(entry="answer") + "print(*load('answer')())"
    for state in "compiled", "loaded":
        for answer, archive in archives.items():
            printed = python_in(tmp_path, "-c", code, PYTHONPATH=archive).stdout
            assert printed.split() == [state, str(answer)]


def test_a_program_without_its_sources_caches_nothing(cold):
    hide = (
        "import numba, pathlib, importlib.resources as r; r.files = lambda _: pathlib.Path('home')"
    )
    assert cold.call(hide) == "compiled"
    assert cold.entries() == []
