import os

import pytest


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EBBTIDE_DIR", str(tmp_path / "server"))


@pytest.fixture
def twins():
    """Together each takes 20 s. In turn, one takes 10."""
    job = {"name": "twin", "count": 2, "nodes": 360, "compute": 90, "volume": 10e9, "iterations": 1}
    return {"storage": {"bandwidth": "1 GB/s"}, "job": [job]}


@pytest.fixture
def binary():
    return os.environ.get("EBBTIDE_BINARY", "ebbtide")
