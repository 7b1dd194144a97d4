"""The measure of association behind the notes on confounds."""

import numpy as np
import pytest
from scipy.stats import contingency

from auditor.data.confounds import cramers_v


@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (7, 3)])
def test_cramers_v_and_its_test_agree_with_scipy(shape):
    counts = np.random.default_rng(0).integers(1, 30, shape)
    strength, p = cramers_v(counts)
    assert strength == pytest.approx(contingency.association(counts, method="cramer"))
    expected = contingency.chi2_contingency(counts, correction=False).pvalue
    assert p == pytest.approx(expected, rel=1e-6, abs=0)
