import pytest
import torch


@pytest.fixture(autouse=True)
def without_instructions_for_narrow_dtypes(monkeypatch):
    """A processor that has them would leave some products of those dtypes to ATen."""
    features = torch.cpu.get_capabilities() | dict.fromkeys(
        ("avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"), False
    )
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features | {"cpu_name": ""})
