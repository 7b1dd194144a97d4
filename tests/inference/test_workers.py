"""Decoding in worker processes, which only machines with many cores do unasked."""

import os
import sys

import pytest
from support import convnet, run

from auditor import InputError, workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: workers.THREADS + 1)
    monkeypatch.setattr(workers, "FORK_FROM", 100)
    monkeypatch.setattr(workers, "SHARED_BYTES", 0)


@pytest.mark.slow
def test_processes_give_the_same_audit_as_threads(two_groups, request):
    threaded = run(convnet(2), two_groups)
    request.getfixturevalue("many_cores")
    forked = run(convnet(2), two_groups)
    assert (forked.tcav, forked.packs) == (threaded.tcav, threaded.packs)


def test_results_too_large_for_shared_memory_stay_on_threads(many_cores):
    pids = workers.map_chunks(lambda _: os.getpid(), range(140), 8, item_bytes=10**8)
    assert set(pids) == {os.getpid()}


def test_workers_keep_the_order_and_pass_bad_input_on_as_it_is(many_cores):
    def work(chunk):
        if 150 in chunk:
            raise InputError("just this")
        return os.getpid(), list(chunk)

    results = list(workers.map_chunks(work, range(140), 8))
    assert [item for _, chunk in results for item in chunk] == list(range(140))
    assert os.getpid() not in dict(results)
    with pytest.raises(InputError, match=r"^just this$"):
        list(workers.map_chunks(work, range(200), 8))
