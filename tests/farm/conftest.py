import pytest
from support.gate import Gate
from support.redis_server import RedisServer


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """These tests compile only in other processes, so this one need not import PyTorch."""
