"""These tests run on a real GPU, or on a simulated one with `pytest --simulate-gpu tests/gpu`."""

import sys
from math import inf

import pytest

from auditor.models import devices


@pytest.fixture(autouse=True)
def gpu():
    """The GPU's name. The simulated one must have refused nothing, even in a caught exception."""
    if not devices.gpus():
        pytest.skip("needs a GPU, or --simulate-gpu")
    yield devices.gpus()[0]
    if simulated := sys.modules.get("support.simulated_gpu"):
        refusals, simulated.meter.refusals = simulated.meter.refusals, []
        assert refusals == []


@pytest.fixture
def meter(request):
    if not request.config.getoption("--simulate-gpu"):
        pytest.skip("needs --simulate-gpu")
    meter = sys.modules["support.simulated_gpu"].meter
    yield meter
    meter.capacity = inf
