"""The TCAV paper's protocol, which is shown for comparison."""

import numpy as np
import pytest
import torch
from captum.concept import TCAV, Classifier, Concept
from sklearn.svm import SVC
from support import PREPROCESS, Reader, convnet, run, write_pack
from support.pages import report

from auditor import InputError
from auditor.concepts.paper import SvmScorer
from auditor.config import ModelConfig
from auditor.models.loading import open_model


@pytest.mark.filterwarnings("ignore")  # Captum's
def test_the_cav_is_scikit_learns_and_its_score_is_captums(tmp_path):
    module = convnet(2, inplace=False)
    concept, random, targets = torch.randn(3, 40, 3, 16, 16)
    with open_model(ModelConfig(preprocess=PREPROCESS), module, "cpu") as model:
        [layer] = model.choose_layers(["conv2"])
        [a] = model.forward(torch.cat([concept, random]), [layer]).activations
        [[g]] = model.forward(targets, [layer], [1]).gradients
    scorer = SvmScorer((a @ a.T).numpy()[None], (a @ g.T).numpy()[:, None], [np.arange(40)])
    sides = np.arange(40), np.arange(40, 80)
    images, weights = scorer.weights(0, *sides)
    cav = torch.from_numpy(weights).float() @ a[images]
    oracle = SVC(kernel="linear").fit(a, np.arange(80) < 40).coef_[0]
    assert cav.numpy() == pytest.approx(oracle, abs=1e-3 * np.abs(oracle).max())

    class Given(Classifier):
        def __init__(self):
            pass

        def train_and_eval(self, dataloader, **kwargs):
            return {}

        def weights(self):
            flat = layer.unflat(cav[None]).flatten()
            return torch.stack([flat, -flat])

        def classes(self):
            return [0, 1]

    # With two classes, the second's log-odds is the difference of the logits.
    odds = torch.nn.Linear(2, 1, bias=False)
    odds.weight.data = torch.tensor([[-1.0, 1]])
    pair = [
        Concept(i, str(i), torch.utils.data.DataLoader(x, 40))
        for i, x in enumerate((concept, random))
    ]
    tcav = TCAV(
        torch.nn.Sequential(module, odds), "0.conv2", classifier=Given(), save_path=str(tmp_path)
    )
    theirs = tcav.interpret(targets, [pair], target=0)["0-1"]["0.conv2"]["sign_count"][0].item()
    assert 0.1 < theirs < 0.9
    assert scorer.scores(*sides).item() == pytest.approx(theirs)


def test_it_finds_a_planted_concept_and_changes_no_finding(two_groups):
    plain, both = run(Reader(5), two_groups), run(Reader(5), two_groups, tcav={"paper_runs": 8})
    assert (both.tcav, plain.method.paper) == (plain.tcav, None)
    bright, dim = both.method.paper.results
    assert (bright.group, bright.score, bright.relative_score) == ("bright", 1, 1)
    assert (dim.score, dim.relative_score, dim.p_adjusted) == (0, 0, 0)


@pytest.mark.slow
def test_its_false_alarms_are_measured_and_printed_and_set_no_verdict(tmp_path):
    table = write_pack(tmp_path, {"a": (150, 0.5), "b": (150, 0.5), "tiny": (3, 0.5)})
    record = run(convnet(2), table, tcav={"paper_runs": 40, "layers": ["conv2"]})
    paper = record.method.paper
    assert [row.group for row in paper.results] == ["a", "b"]
    assert paper.false_alarms > 0.3 * paper.control_tests
    assert record.verdict == "inconclusive"
    assert f"significant in {paper.false_alarms / 20:.1%} of 20 tests" in report(record)


@pytest.mark.parametrize("tcav", [{"layers": []}, {"layers": "output"}, {"targets": "all"}])
def test_it_needs_hidden_layers(two_groups, tcav):
    with pytest.raises(InputError, match="paper_runs needs hidden layers"):
        run(Reader(1), two_groups, tcav=tcav | {"paper_runs": 5})
