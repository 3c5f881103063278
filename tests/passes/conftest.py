import pytest
from support import processes
from support.custom_passes import fresh_tag
from support.farm import Farm
from support.redis_server import RedisServer


def pytest_itemcollected(item):
    """Each of these starts several processes, and the two farms differ only in their store."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    if item.path.name == "test_pass_caching.py" and parameters.get("farm_variables") == "embedded":
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module")
def worker_arguments():
    """For the one worker of the farm on Redis. A module may give others."""
    return ()


@pytest.fixture(scope="module", params=["embedded", "redis"])
def farm_variables(request, tmp_path_factory, worker_arguments):
    if request.param == "embedded":
        yield {}
        return
    with RedisServer() as redis, Farm(tmp_path_factory.mktemp("farm")) as farm:
        yield {"FXFARM_URL": farm.serve("--redis", redis.url, *worker_arguments, workers=1).url}


@pytest.fixture
def client(farm_variables):
    """Runs a function in a new process. The processes of one test share a cache that starts empty."""
    variables = farm_variables | {"FXFARM_CACHE_TAG": fresh_tag()}
    return lambda function, *args, env=(), **kwargs: processes.run(function, *args, env=variables | dict(env), **kwargs)
