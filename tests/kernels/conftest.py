import numpy as np
import pytest

from fastnms.cpu import loader


@pytest.fixture(autouse=True)
def _quiet_floats():
    """Kernels overflow and divide by 0 on purpose."""
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def patch(monkeypatch):
    """`monkeypatch.setattr` for kernels. A kernel that compiled meanwhile would be cached so."""
    monkeypatch.setattr(loader, "bitcode_of", lambda _: pytest.fail("a patched kernel compiled"))
    return monkeypatch.setattr
