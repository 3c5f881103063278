import uuid

import pytest


@pytest.fixture(autouse=True)
def fresh_dynamo(monkeypatch):
    """These tests compile in other processes, each test under a tag of its own."""
    monkeypatch.setenv("FXFARM_CACHE_TAG", uuid.uuid4().hex)
