import shutil

import pytest
from support.cache_stores import DirectoryStore, RedisStore
from support.redis_server import RedisServer


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """In place of the one that imports PyTorch: these tests compile in other processes."""


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


@pytest.fixture(params=["redis-server", "valkey-server"])
def program(request):
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param}")
    return request.param


@pytest.fixture(params=["directory", "redis"])
def store(request, farm):
    if request.param == "directory":
        return DirectoryStore(farm.directory / "farm-home" / "cache")
    return RedisStore(request.getfixturevalue("redis"))
