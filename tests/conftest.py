"""Fixtures and settings that every test shares."""

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("games", "helpers")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    """Where the test's dataset goes. Nothing is there yet."""
    return tmp_path / "dataset"


@pytest.fixture
def small_segments(monkeypatch):
    """Make a few kilobytes of steps span many journal segments and shards."""
    monkeypatch.setattr("recorder.store.journal.SEGMENT_BYTES", 2048)
