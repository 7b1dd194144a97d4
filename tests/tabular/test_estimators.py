"""How estimators are opened, and what they are given."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from auditor import InputError
from auditor.config import DataConfig, ModelConfig
from auditor.data.examples import examples_of
from auditor.data.loading import load_data
from auditor.data.row_inputs import InputForm
from auditor.data.screening import screen
from auditor.models.estimator_model import EstimatorModel
from auditor.models.loading import open_model
from auditor.nouns import ROW
from auditor.progress import Silent
from auditor.tasks.base import DecisionRule

ROWS = pd.DataFrame(
    {
        "code": ["01", "02", "10", "01"] * 3,
        "cover": ["None", "Full", np.nan] * 4,
        "job": [" clerk", np.nan, " cook", " cook"] * 3,
        "debt": [0.5, np.nan, 2, 3, 4, 1] * 2,
    }
)
X, Y = pd.DataFrame({"value": [0, 0, 1, 2]}), [0, 1, 1, 1]


@pytest.fixture(scope="module")
def pipeline():
    def encoder():
        return OneHotEncoder(handle_unknown="ignore")

    columns = make_column_transformer(
        (encoder(), ["code", "cover"]),
        (make_pipeline(SimpleImputer(strategy="constant", fill_value="x"), encoder()), ["job"]),
        (SimpleImputer(), ["debt"]),
    )
    return make_pipeline(columns, LogisticRegression()).fit(
        ROWS, [0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 1]
    )


def logits(model, path):
    rows = model.modality
    data = load_data(DataConfig(path=path), InputForm(ROW, rows.columns, rows.trained))
    screen([], data, Silent())
    rows.check([data])
    return model.observe_examples(examples_of(data.used), None)["logits"][:, 0].numpy()


@pytest.mark.parametrize("saved", ["frame", "nullable", "csv", "marked csv", "parquet"])
def test_columns_reach_the_model_as_it_was_trained_on_them(pipeline, tmp_path, saved):
    frame, path = ROWS.iloc[:, ::-1], tmp_path / f"t.{saved.split()[-1]}"
    if saved == "parquet":
        frame.to_parquet(path)
    elif "csv" in saved:
        frame.to_csv(path, index=False, na_rep="?" if saved == "marked csv" else "")
    else:
        path = frame.convert_dtypes() if saved == "nullable" else frame
    found = logits(EstimatorModel(pipeline, ModelConfig()), path)
    assert found == pytest.approx(pipeline.decision_function(ROWS), abs=1e-4)


def test_categories_that_are_spelt_another_way_are_refused(pipeline):
    with pytest.raises(InputError, match=r'"cover" has values that the model was not trained on'):
        logits(EstimatorModel(pipeline, ModelConfig()), ROWS.replace("Full", "F"))


@pytest.mark.parametrize(("threshold", "selected"), [(None, False), (0.5, True)])
def test_a_probability_of_a_half_is_decided_as_scikit_learn_or_the_policy_says(threshold, selected):
    model = EstimatorModel(DecisionTreeClassifier().fit(X, Y), ModelConfig())
    model.start_audit(DecisionRule(1, threshold))
    assert (logits(model, X) >= 0).tolist() == [selected, selected, True, True]


def test_a_model_with_its_own_threshold_needs_that_in_the_policy():
    strict = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(X, Y)
    with pytest.raises(InputError, match=r"Set policy\.threshold"):
        logits(EstimatorModel(strict, ModelConfig()), X)


def test_columns_without_names_must_be_listed():
    nameless = LogisticRegression().fit(X.to_numpy(), Y)
    with pytest.raises(InputError, match=r"model\.features"):
        EstimatorModel(nameless, ModelConfig())
    found = logits(EstimatorModel(nameless, ModelConfig(features=["value"])), X)
    assert found == pytest.approx(nameless.decision_function(X.to_numpy()), abs=1e-4)


@pytest.mark.parametrize("name", ["build", "model"])
def test_a_python_source_gives_or_builds_the_estimator(tmp_path, name):
    (tmp_path / "m.py").write_text(
        "import pandas as pd\nfrom sklearn.tree import DecisionTreeClassifier as Tree\n"
        "model = Tree().fit(pd.DataFrame({'value': [0, 1]}), ['no', 'yes'])\n"
        "def build():\n    return model\n"
    )
    with open_model(ModelConfig(source=f"python:{tmp_path / 'm.py'}:{name}")) as model:
        assert (model.task.classes, model.modality.columns) == (["no", "yes"], ["value"])


@pytest.mark.slow
def test_a_skops_file_is_opened_only_if_all_of_it_is_trusted(tmp_path):
    skops, path = pytest.importorskip("skops.io"), tmp_path / "m.skops"

    def sha256_when_saved(estimator):
        skops.dump(estimator, path)
        with open_model(ModelConfig(source=f"skops:{path}")) as model:
            return model.weights_sha256

    tree = DecisionTreeClassifier().fit(X, Y)
    assert sha256_when_saved(tree) == EstimatorModel(tree, ModelConfig()).weights_sha256
    with pytest.raises(InputError, match=r"not trusted: .*logits"):
        sha256_when_saved(make_pipeline(FunctionTransformer(logits), tree))
    tree.tree_.children_right[0] = 99
    with pytest.raises(InputError, match="points outside itself"):
        sha256_when_saved(tree)
