"""Looks inside a fitted estimator: what identifies it, and which categories it was trained on."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from auditor.data.categories import TrainedValues
from auditor.models.signatures import name_of, source_sha256

PLAIN = (str, bytes, int, float, complex, type(None), np.generic, np.dtype)
# Attributes in which scikit-learn's wrappers and ensembles keep estimators that get the same input.
INNER = (
    *("best_estimator_", "estimator_", "regressor_", "estimators_", "calibrated_classifiers_"),
    *("estimator", "_preprocessor"),
)


def is_estimator(candidate: Any) -> bool:
    """Return whether it has `predict_proba`, or is an estimator in scikit-learn's style."""
    if inspect.isclass(candidate) or isinstance(candidate, nn.Module):
        return False
    has = {name for name in ("predict_proba", "predict", "get_params") if hasattr(candidate, name)}
    return "predict_proba" in has or has == {"predict", "get_params"}


def parts_of(root: Any) -> Iterator[Any]:
    """Yield an object and everything that it holds, in a fixed order."""
    waiting, seen = [root], {}
    while waiting:
        yield (part := waiting.pop())
        if not isinstance(part, PLAIN) and id(part) not in seen:
            seen[id(part)] = part  # kept alive, so that no later part gets its id
            waiting += _children(part)[::-1]


def _children(part: Any) -> list[Any]:
    if isinstance(part, np.ndarray):
        if part.dtype.names:  # the padding between fields is arbitrary
            return [part[name] for name in part.dtype.names]
        return part.ravel().tolist() if part.dtype == object else []
    if isinstance(part, Mapping):
        return [each for key in sorted(part, key=str) for each in (key, part[key])]
    if isinstance(part, set | frozenset):
        return sorted(part, key=str)
    if isinstance(part, list | tuple):
        return list(part)
    if inspect.isroutine(part) or inspect.isclass(part) or inspect.ismodule(part):
        return []
    try:
        reduced = part.__reduce_ex__(4)  # the state that a pickle would store
    except Exception:  # such as a lock or a connection, in the user's own object
        return [getattr(part, "__dict__", None)]
    return [reduced] if isinstance(reduced, str) else list(reduced[1:3])


def estimator_sha256(estimator: Any) -> str:
    """Hash an estimator's settings and what it learnt, with the code of the user's own parts."""
    digest = hashlib.sha256()
    for part in parts_of(estimator):
        if isinstance(part, np.ndarray) and part.dtype.kind not in "OV":
            digest.update(f"{part.dtype} {part.shape}".encode() + part.tobytes())
        elif isinstance(part, bytearray):
            digest.update(part)
        elif isinstance(part, PLAIN):
            digest.update(repr(part.item() if isinstance(part, np.generic) else part).encode())
        elif inspect.isfunction(part) and not str(part.__module__).startswith(("sklearn", "numpy")):
            digest.update(source_sha256(part).encode())
        else:
            digest.update((name_of(part) if callable(part) else type(part).__name__).encode())
    if not hasattr(estimator, "get_params"):  # the user's own class, which may hold no numbers
        digest.update(source_sha256(estimator).encode())
    return digest.hexdigest()


def trained_values(estimator: Any, columns: Sequence[str]) -> dict[str, TrainedValues]:
    """Return the categories of each of its columns that goes straight to an encoder."""
    found: dict[str, TrainedValues] = {}
    for column, values in _encoded(estimator, list(columns), ()):
        found.setdefault(column, values)
    return found


def _encoded(
    part: Any, columns: list[str], imputed: tuple[Any, ...]
) -> Iterator[tuple[str, TrainedValues]]:
    """Search the steps that get `columns` unchanged, but for a missing value that is `imputed`."""
    if hasattr(part, "steps"):  # a Pipeline
        for _, step in part.steps:
            yield from _encoded(step, columns, imputed)
            if hasattr(step, "statistics_"):  # an imputer, which changes nothing else
                imputed = (step.missing_values,)
            elif step not in (None, "passthrough"):
                return
    elif hasattr(part, "transformers_"):  # a ColumnTransformer
        for name, step, _ in part.transformers_:
            indices = getattr(part, "_transformer_to_input_indices", {}).get(name, [])
            if indices and max(indices) < len(columns):
                yield from _encoded(step, [columns[i] for i in indices], imputed)
    elif len(getattr(part, "categories_", ())) == len(columns):
        for column, categories in zip(columns, part.categories_, strict=True):
            values = categories.tolist()
            present = tuple(value for value in values if not pd.isna(value))
            marks = [v for v in present if isinstance(v, str) and v.strip() in ("?", "")]
            # An encoder lists None before NaN, and NaN is what a file's blank was read as.
            missing = (*imputed, *[value for value in values[::-1] if pd.isna(value)], *marks)
            known = (*present, *(value for value in imputed if not pd.isna(value)))
            yield column, TrainedValues(known, missing)
    elif not hasattr(part, "estimators_features_"):  # bagging gives each member other columns
        for name in INNER:
            inner = getattr(part, name, None)
            for each in inner if isinstance(inner, list) else [inner]:
                if each is not None:
                    yield from _encoded(each, columns, imputed)
