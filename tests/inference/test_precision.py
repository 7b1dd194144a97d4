"""run.precision: a model is audited in the arithmetic in which it is served."""

import numpy as np
import pytest
import torch
from support import Reader, convnet, effects, run

from auditor import InputError


class Rounding(Reader):
    """Reads red only through a difference that bfloat16 cannot hold."""

    def forward(self, x):
        return ((self.features(x + 4096) - 4096)[:, 0].mean((1, 2)) * self.gain).float()


def test_the_precision_reaches_the_model_and_the_check_says_how_much_it_changed(two_groups):
    settings = {"tcav": {"layers": []}}
    exact, fast = (
        run(Rounding(5), two_groups, run={"precision": name, "cache": True}, **settings)
        for name in ("float32", "BFloat16")
    )
    assert (exact.verdict, exact.run.precision_check) == ("flagged", None)
    assert (fast.run.precision, fast.verdict) == ("bfloat16", "inconclusive")
    check = fast.run.precision_check
    assert check.examples == 160
    assert 70 <= check.changed_decisions <= 90  # one of the two groups
    assert 0.3 < check.mean_difference <= check.largest_difference <= 0.5


@pytest.mark.slow
def test_an_ordinary_model_hardly_changes_and_its_softmax_is_still_undone(two_groups):
    model = torch.nn.Sequential(convnet(2), torch.nn.Softmax(1))
    exact, fast = (
        run(model, two_groups, run={"precision": name}, attribution={"samples": 1})
        for name in ("float32", "bfloat16")
    )
    assert effects(fast) == pytest.approx(effects(exact), abs=0.03 * np.abs(effects(exact)).max())
    assert 0 < fast.run.precision_check.largest_difference < 0.02
    assert fast.attribution.notes == exact.attribution.notes


def test_tf32_is_refused_where_it_would_be_ignored(two_groups):
    with pytest.raises(InputError, match="needs a CUDA GPU"):
        run(Reader(5), two_groups, run={"precision": "tf32"})
