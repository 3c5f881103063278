"""TLS to Redis: whom it trusts, and what it says when it cannot connect."""

import random
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cache_stores import outcome, twice
from support.certificates import Certificate
from support.farm import fxfarm
from support.protocol import chain_request
from support.redis_server import RedisServer

HOSTS = "DNS:localhost,IP:127.0.0.1,IP:::1"


@pytest.fixture
def authority(tmp_path):
    return Certificate(tmp_path / "authority.pem")


def complaint(url, **variables):
    """Nothing if the store can be read."""
    done = fxfarm("cache", "stats", "--redis", url, env=variables)
    assert (done.returncode == 0) == (done.stderr == "") and "s3cret" not in done.stderr
    return done.stderr


def test_compiles_go_over_tls_and_outlive_a_restart(farm, authority, program):
    with RedisServer(tls=authority.issue("server", HOSTS), password="s3cret", program=program) as redis:
        coordinator = farm.serve("--redis", f"rediss://:s3cret@localhost:{redis.port}/2?ca={authority.path}")
        client = farm.client(coordinator)
        assert twice(client) == ["miss", "hit"]
        redis.client.save()
        redis.kill()
        redis.start()
        assert twice(client) == ["hit", "hit"]
        assert list(redis.client.info("keyspace")) == ["db2"]


def test_a_record_larger_than_the_sockets_buffers(farm, authority):
    with RedisServer(tls=authority.issue("server", HOSTS)) as redis:
        client = farm.client(farm.serve("--redis", f"{redis.url}?ca={authority.path}"))
        request = chain_request(cache_tag=random.Random(0).randbytes(8 << 20).hex())
        compiled = client.compile(request)
        assert "warnings" not in compiled
        assert redis.client.strlen(f"fxfarm:default/description/{compiled['key']}") > 8 << 20
        shown = client.ask("CacheQuery", {"verb": "show", "keys": [compiled["key"]]})
        assert request["options"]["cache_tag"] in str(shown)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_system_roots_are_trusted_unless_the_url_names_others(authority, tmp_path, host):
    other = Certificate(tmp_path / "other.pem")
    with RedisServer(tls=authority.issue("server", HOSTS), host=host) as redis:
        assert "not trusted" in complaint(redis.url) and "?ca=PATH" in complaint(redis.url)
        assert complaint(redis.url, SSL_CERT_FILE=authority.path) == ""
        assert complaint(f"{redis.url}?ca={authority.path}") == ""
        assert "not trusted" in complaint(f"{redis.url}?ca={other.path}", SSL_CERT_FILE=authority.path)


def test_an_issuing_authority_is_enough(authority):
    issuing = authority.issue("issuing")
    with RedisServer(tls=issuing.issue("server", HOSTS)) as redis:
        assert complaint(f"{redis.url}?ca={issuing.path}") == ""


@pytest.mark.parametrize(
    ("host", "hosts", "days", "cause"),
    [
        ("localhost", "DNS:other.test,IP:127.0.0.1", 2, "not for the host localhost"),
        ("127.0.0.1", "DNS:localhost,DNS:127.0.0.1", 2, "not for the host 127.0.0.1"),
        ("localhost", HOSTS, -1, "certificate has expired"),
    ],
)
def test_a_server_with_a_wrong_certificate_never_gets_the_password(farm, authority, host, hosts, days, cause):
    with RedisServer(tls=authority.issue("server", hosts, days=days), password="s3cret") as redis:
        redis.client.config_resetstat()
        coordinator = farm.serve("--redis", f"rediss://:s3cret@{host}:{redis.port}?ca={authority.path}")
        compiled = farm.client(coordinator).compile(chain_request())
        assert outcome(compiled) == "bypass"
        assert all(cause in text and "s3cret" not in text for text in (compiled["reason"], coordinator.log.read_text()))
        assert "cmdstat_auth" not in redis.client.info("commandstats")


@pytest.mark.parametrize(("host", "told"), [("localhost", "localhost"), ("127.0.0.1", None)])
def test_the_server_is_told_its_name(authority, host, told):
    certificate, names = authority.issue("server", HOSTS), []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.path, certificate.key)
    context.sni_callback = lambda _connection, name, _context: names.append(name)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(60)
        threads.submit(complaint, f"rediss://{host}:{listener.getsockname()[1]}?ca={authority.path}")
        context.wrap_socket(listener.accept()[0], server_side=True).close()
    assert names == [told]


def test_a_client_certificate_and_its_renewal(farm, authority, program):
    ours = authority.issue("client", "DNS:farm.test", days=-1)
    with RedisServer("tls-auth-clients yes", tls=authority.issue("server", HOSTS), program=program) as redis:
        url = f"{redis.url}?ca={authority.path}"
        assert "?cert=PATH&key=PATH" in complaint(url)
        client = farm.client(farm.serve("--redis", f"{url}&cert={ours.path}&key={ours.key}"))
        assert twice(client) == ["bypass", "bypass"]
        authority.issue("client", "DNS:farm.test")
        assert twice(client) == ["miss", "hit"]


def test_a_scheme_that_does_not_fit_the_port_is_named(farm, authority, redis):
    with RedisServer(tls=authority.issue("server", HOSTS)) as secure:
        assert "write rediss in place of redis" in complaint(f"redis://{secure.address}")
    assert "write redis in place of rediss" in complaint(f"rediss://:s3cret@{redis.address}?ca={authority.path}")


def test_a_bad_file_stops_the_start(authority, tmp_path):
    ours, text = authority.issue("client", "DNS:farm.test"), tmp_path / "text"
    text.write_text("no certificate")
    for query, named in [
        (f"ca={tmp_path}/missing", "missing: No such file"),
        (f"ca={text}", str(text)),
        (f"cert={ours.path}", "key"),
        (f"cert={ours.path}&key={authority.key}", str(authority.key)),
    ]:
        done = fxfarm("serve", "--listen", "tcp://127.0.0.1:0", "--redis", f"rediss://:s3cret@127.0.0.1:1?{query}")
        assert done.returncode == 2 and named in done.stderr and "s3cret" not in done.stderr
