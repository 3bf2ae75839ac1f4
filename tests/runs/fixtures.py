import pytest


@pytest.fixture
def bench_of(db, monkeypatch):
    """`bench_of(snapshot, catalog, **policy)`"""
    from tests.runs.bench import Bench

    return lambda *scene, **policy: Bench(monkeypatch, *scene, **policy)
