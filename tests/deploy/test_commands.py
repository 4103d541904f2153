import fastnms
from fastnms.cpu import loader
from fastnms.cpu.kernels.entries import ENTRIES
from tests.deploy.processes import python


def test_info():
    printed = python("-m", "fastnms", "info", env={"OMP_NUM_THREADS": 1}).stdout
    lines = {line[:9].strip(): line[9:] for line in printed.splitlines()}
    assert {"Python", "NumPy", "Numba", "kernels", "CUDA"} <= lines.keys()
    assert lines["fastnms"] == fastnms.__version__
    assert lines["threads"] == "1"
    assert " bits " in lines["vectors"]
    assert f"of {len(ENTRIES)} kernels" in lines["cache"]


def test_warmup_loads_every_entry(monkeypatch):
    loaded = []
    monkeypatch.setattr(loader, "load", loaded.append)
    fastnms.warmup()
    assert loaded == list(ENTRIES)
