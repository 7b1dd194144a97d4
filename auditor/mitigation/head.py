"""The model's last layer: finds it, edits a copy of it, and writes the fixed model's files."""

import copy
import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from auditor.config import ModelConfig
from auditor.errors import InputError
from auditor.models.base import Model
from auditor.models.checkpoints import read_checkpoint
from auditor.models.fix_marks import MARK
from auditor.models.last_layer import find_last_layer, head_rows
from auditor.models.text_model import TextModel
from auditor.models.torch_model import TorchModel
from auditor.models.weights import align_state
from auditor.stats.contrasts import Floats
from auditor.store.names import FIXED_FOLDER, FIXED_WEIGHTS
from auditor.tasks.classifier import Classifier

MOST_INPUTS = 8192  # of the last layer, whose covariance must fit in memory

OTHER_WAYS = (
    "You can correct or rebalance the training labels and retrain, and then test the new model "
    "with `auditor run` and `auditor compare`. `auditor accept` records a decision to keep a gap."
)
NO_WEIGHTS = (
    "`auditor fix` edits the last layer of a PyTorch model, and this is another kind of model. If "
    f"it was made from a PyTorch model, fix that one and export it again. {OTHER_WAYS}"
)
NO_LAST_LAYER = (
    "`auditor fix` edits a linear layer that gives the logits, and this model does not end in one "
    "that it uses for nothing else. If it only scales that layer's outputs, fold the scale into "
    "the layer. If not, you can train a torch.nn.Linear on its features, and fix the two together. "
    f"`auditor explain` shows where its gaps arise. {OTHER_WAYS}"
)


def refuse_source(config: ModelConfig, live: object) -> None:
    """Raise InputError for a source that plainly has no PyTorch weights, without loading it."""
    if live is None and (config.source or "").partition(":")[0] in ("onnx", "skops", "predictions"):
        raise InputError(NO_WEIGHTS)


@dataclass(frozen=True)
class FixedModel:
    """A copy of the model with its last layer edited. It shares every other weight."""

    model: TorchModel | TextModel
    name: str
    """The name of its file or folder."""
    files: dict[str, bytes]
    """The one file, or the contents of the folder."""


class Head:
    """The last layer of a model. Making one raises InputError if the model cannot be fixed."""

    def __init__(self, model: Model, config: ModelConfig) -> None:
        if not isinstance(model, TorchModel | TextModel):
            raise InputError(NO_WEIGHTS)
        if not isinstance(model.task, Classifier):
            raise InputError(
                "`auditor fix` closes gaps in a classifier's decisions, and this model's task is "
                f"{model.task.name}. {OTHER_WAYS}"
            )
        if model.task_guessed:
            raise InputError("Set model.task first, since a fix depends on what the outputs mean.")
        if model.untrained:
            raise InputError("The model is built with random weights. Set model.weights.")
        layer = find_last_layer(model, model.probe, config.columns)
        if layer is None:
            raise InputError(NO_LAST_LAYER)
        parameters = model.source.module.named_parameters(remove_duplicate=False)
        names = [name for name, value in parameters if value is layer.module.weight]
        calls = sum(each.module is layer.module for each in model.layers.values())
        if len(names) != 1 or calls != 1 or not names[0].endswith("weight"):
            raise InputError(NO_LAST_LAYER)
        self.model, self.config, self.layer = model, config, layer
        self._prefix = names[0].removesuffix("weight")
        self.inputs = layer.module.get_parameter("weight")[0].numel()
        self.has_bias = layer.module.bias is not None
        if self.inputs > MOST_INPUTS:
            raise InputError(
                f"The last layer has {self.inputs:,} inputs, and `auditor fix` takes up to "
                f"{MOST_INPUTS:,}. {OTHER_WAYS}"
            )

    def edited(self, weight: Floats, bias: Floats) -> FixedModel:
        """Return the model with these added to its last layer. The original is not changed."""
        original, config = self.model.source.module, self.config
        from_transformers = hasattr(original, "save_pretrained") and hasattr(original, "config")
        stored, key_of, mark = self._stored(from_transformers)
        shared = chain(original.parameters(), original.buffers())
        module = copy.deepcopy(original, {id(tensor): tensor for tensor in shared})
        layer = module.get_submodule(self._prefix.removesuffix("."))
        for name, change in {"weight": weight, "bias": bias}.items():
            if (old := getattr(layer, name)) is None:
                continue
            key, new = key_of[self._prefix + name], old.detach().cpu().double().clone()
            rows = head_rows(len(new), self.model.task.width, config.columns)
            new[rows] += torch.from_numpy(change).reshape(-1, *new.shape[1:])
            # The audit must see the weights as they are saved, which may be in half precision.
            stored[key] = new.to(stored[key].dtype)
            setattr(layer, name, nn.Parameter(stored[key].to(old), old.requires_grad))
        source = replace(self.model.source, module=module)
        model = type(self.model)(source, config, self.model.device, self.model.batch_size)
        model.set_precision(self.model.precision)
        mark["weights_sha256"] = model.weights_sha256
        if from_transformers:
            return FixedModel(model, FIXED_FOLDER, self._pretrained_files(module, mark))
        tensors = {key: value.cpu().contiguous().clone() for key, value in stored.items()}
        data = safetensors.torch.save(tensors, {"format": "pt", MARK: json.dumps(mark)})
        return FixedModel(model, FIXED_WEIGHTS, {FIXED_WEIGHTS: data})

    def _stored(
        self, from_transformers: bool
    ) -> tuple[dict[str, Tensor], dict[str, str], dict[str, Any]]:
        """Return the weights as the user stores them, their keys, and what their file declares.

        The keys are by the model's own names, which a training wrapper may have prefixed.
        """
        module, config = self.model.source.module, self.config
        if from_transformers or not config.weights:
            state = {k: v for k, v in module.state_dict().items() if isinstance(v, Tensor)}
            return state, {key: key for key in state}, {}
        checkpoint = read_checkpoint(config.weights, config.weights_key)
        key_of = {id(value): key for key, value in checkpoint.state.items()}
        keys = {name: key_of[id(value)] for name, value in align_state(checkpoint, module).items()}
        declared = {"classes": checkpoint.classes, "preprocess": checkpoint.preprocess}
        return dict(checkpoint.state), keys, declared

    def _pretrained_files(self, module: Any, mark: dict[str, Any]) -> dict[str, bytes]:
        """Return the files that `from_pretrained` needs, with the processor if there is one."""
        import transformers

        setattr(module.config, MARK, mark)
        weights, tokenizer = self.config.weights, self.model.source.tokenizer
        beside = weights and (weights if weights.is_dir() else weights.parent)
        named = (self.config.source or "").startswith("hf:") and self.config.source
        origins = [beside, named and named.removeprefix("hf:")]
        with tempfile.TemporaryDirectory() as folder:
            module.save_pretrained(folder)
            if tokenizer:
                tokenizer.wrapped.save_pretrained(folder)
            for origin in () if tokenizer else filter(None, origins):
                with suppress(OSError):  # the config may give the preprocessing instead
                    load = transformers.AutoImageProcessor.from_pretrained
                    load(origin, trust_remote_code=False).save_pretrained(folder)
                    break
            return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
