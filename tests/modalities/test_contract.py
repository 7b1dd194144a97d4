"""What every Modality must do. Each test runs against each entry of CASES."""

import hashlib
import shutil
from dataclasses import astuple, replace

import numpy as np
import pytest
import torch
from support import PREPROCESS
from support.contracts import implementations

from auditor import InputError
from auditor.config import PreprocessConfig
from auditor.data.examples import Example
from auditor.data.images import Photo
from auditor.inference.batches import load
from auditor.modalities.base import Modality
from auditor.modalities.image import Images
from auditor.modalities.preprocess import from_config
from auditor.modalities.rows import Rows
from auditor.modalities.text import PROBE, Texts


def images(request):
    folder = request.getfixturevalue("two_groups").parent
    return Images(from_config(PreprocessConfig(**PREPROCESS))), sorted(folder.glob("*.png"))[:5]


def texts(request):
    """Texts as long as the probe's longest, so that every input has the same shape."""
    folder, length = (
        request.getfixturevalue("tmp_path_factory").mktemp("texts"),
        max(map(len, PROBE)),
    )
    for i in range(5):
        (folder / f"{i}.txt").write_text(f"text {i}".ljust(length, "."))
    return Texts(), sorted(folder.iterdir())


def rows(request):
    """Rows as long as the probe's longest."""
    folder = request.getfixturevalue("tmp_path_factory").mktemp("rows")
    for i in range(5):
        (folder / f"{i}.json").write_text(f'{{"value": 10{i}}}')
    return Rows(), sorted(folder.iterdir())


# For each modality, a function that returns an instance and a few different files for it.
CASES = {Rows: rows, Texts: texts, Images: images}


@pytest.fixture(params=CASES, ids=lambda kind: kind.__name__)
def case(request):
    modality, files = CASES[request.param](request)
    hashes = (hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    return modality, [Example(h, "", Photo(str(f))) for h, f in zip(hashes, files, strict=True)]


def test_every_modality_has_a_case():
    assert implementations(Modality) == set(CASES)


@pytest.mark.slow
def test_an_input_does_not_depend_on_its_batch(case):
    modality, examples = case
    assert isinstance(modality.batch(examples), np.ndarray)
    alone = torch.cat([load(modality, [example]) for example in examples])
    assert load(modality, examples).equal(alone)
    assert len(alone.unique(dim=0)) == len(examples)


@pytest.mark.slow
def test_the_probe_is_three_repeatable_inputs_like_real_ones(case):
    modality, examples = case
    probe, real = modality.probe(), load(modality, examples)
    assert (probe.shape, probe.dtype) == ((3, *real.shape[1:]), real.dtype)
    assert len(probe.unique(dim=0)) == 3
    assert probe.equal(modality.probe())


def test_features_previews_and_blanks_leave_the_input_alone(case):
    modality, examples = case
    x = load(modality, examples)
    features, blank = modality.raw_features(x), modality.blank(x)
    assert features.ndim == 2
    assert len(features.unique(dim=0)) == len(examples)
    assert not modality.preview(x[0]).equal(modality.preview(x[1]))
    assert (blank.shape, len(blank.unique(dim=0))) == (x.shape, 1)
    assert x.equal(load(modality, examples))


def test_settings_that_change_the_input_change_the_fingerprint(case):
    modality, _ = case
    seen = {}
    for start in modality.starting_points():
        for change in [{}, *modality.variations(start)]:
            other = modality.amended(start | change)
            probe = other.probe()
            assert seen.setdefault(repr(other.fingerprint), probe).equal(probe), change


def test_a_file_that_changes_after_screening_stops_the_audit(case, tmp_path):
    modality, [first, second, *_] = case
    swapped = Photo(str(shutil.copy(second.source.location, tmp_path)))
    with pytest.raises(InputError, match="changed during the audit"):
        modality.batch([replace(first, source=swapped)])


def test_the_report_can_name_and_describe_it(case):
    modality, _ = case
    assert all(astuple(modality.noun))
    assert modality.description
