"""Keeps a command that runs inside pytest's process from affecting later tests."""

import pytest

from bootstrap.adapters import session


@pytest.fixture(autouse=True)
def allow_ssh_sessions(monkeypatch):
    """A command that ends calls `session.end_all`, after which its process can open no session."""
    monkeypatch.setattr(session, "_is_ending", False)
