"""Opens a scikit-learn model that skops saved. No pickle is read, and no stored code is run."""

import importlib.util
import re
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from auditor.errors import InputError, quoted
from auditor.models.estimator_parts import is_estimator, parts_of

# Parts of ordinary fitted estimators, beyond those that skops trusts by itself. skops checks the
# function in a partial separately, and `_check_trees` covers the two kinds of tree.
TRUSTED = re.compile(
    r"numpy\.dtype|functools\.partial|sklearn\.("
    r"tree\._tree\.Tree|ensemble\._hist_gradient_boosting\.predictor\.TreePredictor"
    r"|utils\.validation\.check_array|utils\._bunch\.Bunch"
    r"|compose\._column_transformer\.make_column_selector"
    r"|calibration\._(CalibratedClassifier|SigmoidCalibration|TemperatureScaling)"
    r"|neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer"
    r"|feature_selection\._univariate_selection\.(chi2|f_classif|f_regression)"
    r"|metrics\._scorer\._(Passthrough|Curve|Multimetric)?Scorer"
    r"|metrics\._(classification|ranking|regression)\.[a-z0-9_]+_(score|loss|error)"
    r"|model_selection\._split\.\w+(Fold|Split))"
)


def load_skops(path: Path) -> Any:
    """Return the estimator in a file, or raise InputError if it holds an untrusted type."""
    if not importlib.util.find_spec("skops"):
        raise InputError(
            'skops: models need the skops extra. Install it: pip install "concept-auditor[skops]"'
        )
    import skops.io

    if not is_zipfile(path):
        raise InputError(
            f"{path} is not a skops file. A pickle is never opened, because that can run any "
            "code. Save the model with skops.io.dump."
        )
    try:
        listed = skops.io.get_untrusted_types(file=path)
        refused = [name for name in listed if not TRUSTED.fullmatch(name)]
        estimator = None if refused else skops.io.load(path, trusted=listed)
    except Exception as error:  # a damaged file can fail anywhere
        raise InputError(f"Could not read {path}: {type(error).__name__}: {error}") from error
    if refused:
        raise InputError(
            f"{path} holds types that are not trusted: {quoted(refused):.400}. If you trust the "
            "file, load it in a function of your own, and name that as python:FILE:FUNCTION."
        )
    if not is_estimator(estimator):
        raise InputError(f"{path} holds a {type(estimator).__name__}, and not an estimator.")
    if not all(map(_check_trees, parts_of(estimator))):
        raise InputError(f"{path} is damaged: a tree in it points outside itself or its columns.")
    return estimator


def _check_trees(part: Any) -> bool:
    """Return whether an estimator's trees have indices in range. scikit-learn does not check."""
    state = getattr(part, "__dict__", {})
    width, members = state.get("n_features_in_", 0), state.get("estimators_", [])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    for tree in (vars(each).get("tree_") for each in (part, *members) if hasattr(each, "tree_")):
        if not 0 < tree.node_count <= tree.capacity:
            return False
        split = tree.children_left != -1
        if not _in_range(split, tree.children_left, tree.children_right, tree.feature, width):
            return False
    for tree in (tree for trees in state.get("_predictors", []) for tree in trees):
        nodes = tree.nodes
        split = nodes["is_leaf"] == 0
        bitsets = nodes["bitset_idx"][split & (nodes["is_categorical"] != 0)]
        if (bitsets >= len(tree.raw_left_cat_bitsets)).any() or not _in_range(
            split, nodes["left"], nodes["right"], nodes["feature_idx"], width
        ):
            return False
    return True


def _in_range(
    split: np.ndarray, left: np.ndarray, right: np.ndarray, feature: np.ndarray, width: int
) -> bool:
    """Return whether each split uses a real column, and leads to later nodes of its tree."""
    own, children = np.flatnonzero(split), np.array([left[split], right[split]])
    leads_on = ((children > own) & (children < len(split))).all()
    return bool(len(split) and leads_on and np.isin(feature[split], np.arange(width)).all())
