"""Opens the model that a config names, or that the caller passed."""

import importlib.util
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Protocol, cast

import torch
from torch import nn

from auditor.config import ModelConfig
from auditor.config.run import Precision
from auditor.errors import InputError, quoted
from auditor.modalities.rows import Rows
from auditor.models import signatures, sources
from auditor.models.base import Model
from auditor.models.callable_model import CallableModel
from auditor.models.devices import (
    choose_device,
    full_precision,
    is_out_of_memory,
    too_little_memory,
)
from auditor.models.errors import BuiltEstimatorError
from auditor.models.estimator_model import EstimatorModel
from auditor.models.estimator_parts import is_estimator
from auditor.models.probing import check_repeatable
from auditor.models.skops_files import load_skops
from auditor.models.torch_model import open_torch_model
from auditor.models.usercode import import_object, neighbours_importable


class Estimator(Protocol):
    """A fitted model of a table's rows, in scikit-learn's style. A regressor has `predict`."""

    def predict_proba(self, rows: Any, /) -> Any: ...


LiveModel = nn.Module | Model | Estimator | Callable[[Any], Any]
"""A model passed from Python, in place of the config's source."""

# Settings that only some kinds of model obey.
NOT_FOR_TORCH = ("returns", "calls")
NOT_FOR_ONNX = ("weights", "weights_key", "prompts", "calls")
NOT_FOR_FUNCTIONS = ("weights", "weights_key", "prompts", "output", "columns")
NOT_FOR_ESTIMATORS = (*NOT_FOR_FUNCTIONS, *NOT_FOR_TORCH, "preprocess", "max_tokens")
ONLY_FOR_TABLES = ("features", "blocks")


@contextmanager
def open_model(
    config: ModelConfig,
    live: LiveModel | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    local_rank: int = 0,
    precision: Precision = "float32",
) -> Iterator[Model]:
    """Yield the model, ready to predict. A caller's own model is handed back as it came."""
    chosen = live.device if isinstance(live, Model) else choose_device(device, local_rank)
    if precision == "tf32" and chosen.type != "cuda":
        raise InputError(f'run.precision = "tf32" needs a CUDA GPU, and the device is {chosen}.')
    try:
        with _open(config, live, chosen, batch_size) as model:
            model.set_precision(precision)
            yield model
    except RuntimeError as error:  # from a step that has no batch to make smaller
        if not is_out_of_memory(error):
            raise
        raise too_little_memory(chosen) from error


@contextmanager
def _open(
    config: ModelConfig, live: LiveModel | None, chosen: torch.device, batch_size: int | None
) -> Iterator[Model]:
    if isinstance(live, Model):
        _refuse_unused_settings(config)
        with full_precision(live.device):
            _check_outputs(live)
            yield live
        return
    kind, _, name = (config.source or "").partition(":") if live is None else ("", "", "")
    with ExitStack() as stack:
        # A python: source is imported here to see what it names, and is not run a second time.
        with _imported(name) if kind == "python" else nullcontext((live, None)) as (named, code):
            opening: AbstractContextManager[Model]
            if kind == "onnx":
                _refuse_settings(config, NOT_FOR_ONNX, "an ONNX file")
                opening = _open_onnx(Path(name), config, chosen, batch_size)
            elif kind == "skops" or is_estimator(named):
                estimator = load_skops(Path(name)) if kind == "skops" else named
                opening = nullcontext(_open_estimator(estimator, config, code))
            elif _is_function(named, may_build=kind == "python"):
                _refuse_settings(config, NOT_FOR_FUNCTIONS, "a function")
                opening = nullcontext(CallableModel(cast(Any, named), config, code))
            else:
                _refuse_settings(config, NOT_FOR_TORCH, "a PyTorch model")
                opening = open_torch_model(config, cast(nn.Module | None, live), chosen, batch_size)
            try:
                model = stack.enter_context(opening)
            except BuiltEstimatorError as built:  # only calling a function shows what it builds
                model = _open_estimator(built.estimator, config, code)
        if not isinstance(model.modality, Rows):
            _refuse_settings(config, ONLY_FOR_TABLES, f"a model of {model.modality.noun.plural}")
        if kind == "python" and isinstance(model, CallableModel | EstimatorModel):
            stack.enter_context(neighbours_importable(name))
        yield model


@contextmanager
def _imported(name: str) -> Iterator[tuple[Any, str | None]]:
    """Do as `import_object` does, and report a failure of the user's code as bad input."""
    with ExitStack() as stack:
        try:
            with torch.inference_mode(False):
                imported = stack.enter_context(import_object(name))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Could not load python:{name}: {type(error).__name__}: {error}"
            ) from error
        yield imported


def _is_function(named: Any, may_build: bool) -> bool:
    """Return whether it is to be called on inputs, and neither is nor builds a torch module."""
    package = type(named).__module__.partition(".")[0]
    is_model = isinstance(named, nn.Module) or sources.is_text_pipeline(named)
    if is_model or package in sources.FRAMEWORKS or inspect.isclass(named) or not callable(named):
        return False
    return signatures.needs_input(named) if may_build else signatures.accepts_input(named)


def _open_estimator(estimator: Any, config: ModelConfig, code_sha256: str | None) -> Model:
    _refuse_settings(config, NOT_FOR_ESTIMATORS, "an estimator")
    return EstimatorModel(estimator, config, code_sha256)


def _open_onnx(
    path: Path, config: ModelConfig, device: torch.device, batch_size: int | None
) -> AbstractContextManager[Model]:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnx2pytorch"))):
        raise InputError(
            'onnx: models need the onnx extra. Install it: pip install "concept-auditor[onnx]"'
        )
    from auditor.models.onnx_model import open_onnx_model

    return open_onnx_model(path, config, device, batch_size)


def _refuse_settings(config: ModelConfig, names: tuple[str, ...], kind: str) -> None:
    if unused := [name for name in names if getattr(config, name) is not None]:
        raise InputError(f"{quoted(unused)} cannot apply to {kind}. Remove that from [model].")


def _refuse_unused_settings(config: ModelConfig) -> None:
    """Raise InputError for a setting that the record would list but a Model would not obey."""
    unused = config.model_dump(
        exclude_none=True, exclude={"source", "name", "intended_use", "fitted_on"}
    )
    if unused:
        raise InputError(
            f"A Model has its own weights, task and preprocessing, so {quoted(unused)} would be "
            "ignored. Remove them from [model]."
        )


def _check_outputs(model: Model) -> None:
    """Raise InputError unless a caller's own Model gives logits, in the shape that its task has."""
    # On inputs this extreme, true logits leave the range of probabilities and percentages.
    x = torch.cat([model.probe, model.probe * 50, model.probe * -50])
    logits, name = model.predict(x), f"{type(model).__name__}.predict"
    is_tensor, shape = isinstance(logits, torch.Tensor), (len(x), model.task.width)
    if not is_tensor or logits.shape != shape or not logits.is_floating_point():
        found = (
            f"{logits.dtype} of shape {tuple(logits.shape)}" if is_tensor else type(logits).__name__
        )
        raise InputError(
            f"For {len(x)} inputs, {name} must return a float tensor of shape {shape}, but gave "
            f"{found}."
        )
    check_repeatable(logits[:2], model.predict(x[:2]))
    if not model.task.continuous and logits.min() >= 0 and logits.max() <= 100:
        raise InputError(
            f"{name} returns only values from 0 to 100, which look like percentages, "
            "probabilities or decisions. Read as logits they would hide a bias, so return the "
            "logits."
        )
