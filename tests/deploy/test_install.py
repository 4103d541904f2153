"""The package as pip installs it, used from outside the checkout."""

import pytest

from tests.deploy.processes import ROOT, needs_program, new_venv, python, run

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    """What is committed. Building in it leaves nothing in the checkout."""
    needs_program("git")
    run("git", "clone", "-q", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


def check_install(requirement, clone, folder):
    programs = new_venv(folder / "venv", requirement)
    where = "import fastnms; print(fastnms.__path__[0])"
    package = folder / run(programs / "python", "-c", where, cwd=folder).stdout.strip()
    assert package.is_relative_to(folder / "venv")
    committed = run("git", "ls-files", cwd=clone / "fastnms").stdout.splitlines()
    assert [name for name in committed if not (package / name).exists()] == []
    assert "gaussian" in run(programs / "fastnms", cwd=folder).stdout
    assert "vectors" in run(programs / "python", "-m", "fastnms", "info", cwd=folder).stdout


def test_from_a_wheel(clone, tmp_path):
    python("-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", tmp_path, clone)
    (wheel,) = tmp_path.glob("*.whl")
    check_install(wheel, clone, tmp_path)


def test_from_a_git_url(clone, tmp_path):
    check_install(f"git+{clone.as_uri()}", clone, tmp_path)
