"""A seeded slice of the validation study, on real faces and a published model."""

import subprocess
import sys

import pytest
from support import TESTS

STUDY = TESTS.parent / "benchmarks" / "validation" / "run.py"


@pytest.mark.slow
def test_a_slice_of_the_study_holds(shared, hub):
    # The studies of false alarms take minutes, so test_audit.py has them on small networks.
    studies = ["clears.all_clears", "known.digits"]
    command = [sys.executable, STUDY, shared, "--share", "0.1", "--only", *studies]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| holds |") == 7
