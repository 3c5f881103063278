import pytest
import torch


@pytest.fixture(autouse=True)
def without_instructions_for_narrow_dtypes(monkeypatch):
    """A processor that has them would leave large products of those dtypes to ATen."""
    features = torch.cpu.get_capabilities() | {"avx512_vnni": False, "avx512_bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
