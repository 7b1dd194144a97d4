"""Face verification gives on a GPU what it gives on the CPU."""

import pytest
from support.embeddings import Pixels, face_settings, write_faces

import auditor


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_verification(tmp_path, distance):
    table = write_faces(tmp_path, {"alike": 4, "varied": 0})
    sections = {
        "model": {"distance": distance},
        "policy": {"threshold": None, "fmr": 0.05},
        "tcav": {"layers": ["body"]},
        "attribution": {"samples": 1},
    }
    cpu, gpu = (
        auditor.audit(face_settings(table, run={"device": device}, **sections), model=Pixels())
        for device in ("cpu", "auto")
    )
    assert gpu.run.device != "cpu"
    assert [row.count for row in gpu.outcomes] == [row.count for row in cpu.outcomes]
    [expected], [found] = (record.verification.sensitivities for record in (cpu, gpu))
    assert found.effect == pytest.approx(expected.effect, abs=1e-4)
    assert (gpu.attribution.samples, gpu.attribution.notes) == (1, [])
