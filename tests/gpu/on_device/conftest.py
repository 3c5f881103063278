import pytest
from support import gpu


@pytest.fixture(autouse=True)
def native_compiler(monkeypatch):
    monkeypatch.setenv("FXFARM_COMPILER", "native")
    gpu.clear_activity()
    yield
    assert gpu.take_fault() is None
