from dataclasses import replace

import pytest

from race_helpers import QUICK
from tensortach.racing.model_converter import ModelConverter


@pytest.fixture
def no_workers(monkeypatch):
    """Models are converted and measured in this process, which is much quicker."""
    task = ModelConverter.task
    monkeypatch.setattr(
        ModelConverter, "task", lambda *given: replace(task(*given), in_process=True)
    )
    monkeypatch.setattr(ModelConverter, "isolate", lambda self, function, *given: function(*given))
    monkeypatch.setattr("tensortach.racing.operators._PLAN", QUICK)
    monkeypatch.setattr("tensortach.racing.peak.call_isolated", lambda f, *given, **_: f(*given))
