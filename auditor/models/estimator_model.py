"""A scikit-learn estimator, or anything else with `predict_proba`, as a `Model`."""

import json
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.config import ModelConfig
from auditor.data.examples import Example
from auditor.data.row_inputs import frames_of
from auditor.errors import InputError, quoted
from auditor.modalities.rows import Rows
from auditor.models import estimator_parts, scales
from auditor.models.base import Model
from auditor.record import ModelSummary
from auditor.stats.contrasts import Floats
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule, Task


class EstimatorModel(Model):
    """Gives the estimator DataFrames of the columns that it was fitted on."""

    modality: Rows
    failures = OSError
    batch_size = 8192

    def __init__(self, estimator: Any, config: ModelConfig, code_sha256: str | None = None) -> None:
        self._estimator, self._code_sha256 = estimator, code_sha256
        final = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
        self.name = type(final).__name__
        _check_fitted(estimator)
        self.task = _task_of(estimator, config, self.name)
        columns = _columns_of(estimator, config)
        trained = estimator_parts.trained_values(estimator, columns) if columns else {}
        self.modality = Rows(columns=columns, trained=trained, blocks=config.blocks or {})
        self._saturated = self._tied = False
        self.start_audit(DecisionRule())

    def start_audit(self, rule: DecisionRule) -> None:
        """Take the rule, which settles the decision of a row that is exactly at the threshold."""
        self._own_rule = rule.threshold is None and self.task.two_sided
        # Trees often give exactly a half, and scikit-learn then chooses the first class.
        margins = scales.tie_margins(self.task, rule)
        self._tie_margins = margins - scales.TIE_MARGIN * self._own_rule

    def predict(self, x: Tensor) -> Tensor:
        return self.predict_rows(pd.DataFrame(map(json.loads, self.modality.decode(x))))

    def predict_rows(self, frame: pd.DataFrame) -> Tensor:
        """Return the logits of a DataFrame's rows."""
        if self.task.continuous:
            return torch.tensor(self._numbers("predict", frame), dtype=torch.float32)
        probabilities = self._numbers("predict_proba", frame)
        if not scales.fits_scale(probabilities, "probabilities") or (
            self.task.exclusive and not scales.sum_to_one(probabilities)
        ):
            raise InputError(
                f"The results of {self.name}.predict_proba are not probabilities that add up to "
                'one. If a row can have any number of the classes, set model.task = "multilabel".'
            )
        self._saturated |= bool(np.isin(probabilities, (0, 1)).any())
        self._tied |= self._own_rule and bool((probabilities == 0.5).any())
        logits = scales.to_logits(probabilities, "probabilities", self.task.exclusive)
        logits = np.diff(logits) if self.task.two_sided else logits
        return torch.from_numpy(logits + self._tie_margins).float()

    def observe_examples(self, examples: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        logits = torch.empty(len(examples), self.task.width)
        for positions, frame in frames_of([example.source for example in examples]):
            logits[positions] = own = self.predict_rows(frame)
            if self._own_rule:
                self._check_decisions(frame, own[:, 0].numpy())
        return {"logits": logits, "pooled": logits[:, :0], "raw_input": logits[:, :0]}

    def observe(self, x: Tensor) -> dict[str, Tensor]:
        logits = self.predict(x)
        return {"logits": logits, "pooled": logits[:, :0], "raw_input": logits[:, :0]}

    @property
    def widths(self) -> dict[str, int]:
        return {"logits": self.task.width, "pooled": 0, "raw_input": 0}

    @cached_property
    def weights_sha256(self) -> str:
        return estimator_parts.estimator_sha256(self._estimator)

    def summary(self, name: str, outputs_sha256: str | None = None) -> ModelSummary:
        results = "predictions" if self.task.continuous else "probabilities"
        access = f"The audit gave rows to the fitted {self.name} itself, and read its {results}."
        if self._saturated:
            access += (
                " Some are exactly 0 or 1, which have no odds, so any odds in this report are only "
                "rough. Rates and rankings are not affected."
            )
        if self._tied:
            access += f" At exactly a half, a row gets “{self.task.classes[0]}”, as in the model."
        details: dict[str, Any] = {
            "access": access,
            "input_shape": [],
            "code_sha256": self._code_sha256,
        }
        return super().summary(name, outputs_sha256).model_copy(update=details)

    def _call(self, method: str, frame: pd.DataFrame) -> Any:
        try:
            with warnings.catch_warnings():
                # An estimator that was fitted on an array says so at each call.
                warnings.filterwarnings("ignore", "X has feature names")
                return getattr(self._estimator, method)(frame.copy())
        except MemoryError:
            raise
        except Exception as error:  # the user's code can raise anything
            types = ", ".join(f"{name} ({dtype})" for name, dtype in frame.dtypes.items())
            raise InputError(
                f"{self.name}.{method} failed: {type(error).__name__}: {error!s:.400}\nIt was "
                f"given these columns: {types:.600}. If it needs other columns, set "
                "model.features. If it needs other types, give a DataFrame or a parquet file."
            ) from error

    def _numbers(self, method: str, frame: pd.DataFrame) -> Floats:
        """Return (rows, classes) values from a method, or raise InputError."""
        returned, count = self._call(method, frame), len(self.task.classes)
        if (
            isinstance(returned, list)
            and self.task.name == "multilabel"
            and np.ndim(returned[0]) == 2
        ):
            returned = np.transpose([each[:, -1] for each in returned])  # one array for each label
        try:
            values = np.asarray(returned, float)
        except (TypeError, ValueError):
            raise InputError(f"{self.name}.{method} must return an array of numbers.") from None
        values = values[:, None] if values.ndim == 1 else values
        if self.task.two_sided and values.shape[1:] == (1,):
            values = np.hstack([1 - values, values])
        if values.shape != (len(frame), count):
            raise InputError(
                f"For {len(frame):,} rows and {count} outputs, {self.name}.{method} gave an array "
                f"of shape {values.shape}. Name its outputs in model.classes."
            )
        if not np.isfinite(values).all():
            raise InputError(f"{self.name}.{method} gave NaN or infinite values.")
        return values

    def _check_decisions(self, frame: pd.DataFrame, logits: np.ndarray) -> None:
        """Raise InputError if the estimator decides at another threshold than the audit assumes."""
        classes = getattr(self._estimator, "classes_", None)
        if classes is None or not hasattr(self._estimator, "predict"):
            return
        chosen = np.ravel(self._call("predict", frame)) == classes[1]
        if ((chosen != (logits > 0)) & (np.abs(logits) > 10 * scales.TIE_MARGIN)).any():
            tuned = getattr(self._estimator, "best_threshold_", None)
            raise InputError(
                f"{self.name}.predict does not always choose the more probable class, so the "
                "audit cannot tell who is selected. Set policy.threshold to the lowest probability "
                "of the favourable class that selects a row."
                + (f" Its own threshold is {tuned:.6g}." if tuned else "")
            )


def _check_fitted(estimator: Any) -> None:
    if type(estimator).__module__.startswith("sklearn."):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise InputError(f"The {type(estimator).__name__} has not been fitted.") from None


def _task_of(estimator: Any, config: ModelConfig, name: str) -> Task:
    classes = getattr(estimator, "classes_", None)
    if not hasattr(estimator, "predict_proba") or config.task == "regression":
        if classes is not None or config.task not in (None, "regression"):
            raise InputError(
                f"{name} is audited as a classifier only through predict_proba, and as a "
                "regression only if it has no classes. Give a function that returns its "
                'decisions or scores, with model.input = "table".'
            )
        return create_task(len(config.classes or "1"), "regression", config.classes)
    if isinstance(classes, list) and np.ndim(classes[0]) and config.task != "multilabel":
        raise InputError(f'{name} has several outputs. Set model.task = "multilabel".')
    count = len(classes if classes is not None else config.classes or "01")
    if count < 2:
        raise InputError(f"{name} was fitted on one class, so it gives everyone the same answer.")
    if config.task == "multilabel":
        return create_task(count, config.task, config.classes)
    own = None if classes is None else [str(each) for each in classes]
    if own and config.classes and config.classes != own and set(config.classes) == set(own):
        raise InputError(f"model.classes must keep the model's own order: {quoted(own)}.")
    return create_task(1 if count == 2 else count, config.task, config.classes or own)


def _columns_of(estimator: Any, config: ModelConfig) -> list[str] | None:
    """Return the columns that it reads, in order, or None for all that have no other role."""
    own, count = (getattr(estimator, key, None) for key in ("feature_names_in_", "n_features_in_"))
    if config.features:
        return config.features
    if own is None and count:
        raise InputError(
            f"The model was fitted on {count} columns without names, and a guess at them could "
            "give wrong results. List them in order, as model.features."
        )
    return None if own is None else [str(name) for name in own]
