"""Build the model that a config names, with its own preprocessing and class names."""

import importlib.util
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from auditor.config import ModelConfig, TaskName
from auditor.errors import InputError, nearest
from auditor.modalities import preprocess
from auditor.modalities.base import Keys
from auditor.modalities.preprocess import ESSENTIAL, Preprocess
from auditor.models import checkpoints
from auditor.models.checkpoints import Checkpoint, class_names
from auditor.models.user_transform import from_function
from auditor.models.usercode import imported
from auditor.models.weights import align, hash_weights, load_weights
from auditor.tasks import imagenet
from auditor.text import words

log = logging.getLogger("auditor")

SUPPORTED = "Only image classifiers and regressions can be audited."
FRAMEWORKS = {
    "keras": "a Keras model",
    "tensorflow": "a TensorFlow model",
    "onnxruntime": "an ONNX session",
    "sklearn": "a scikit-learn estimator",
    "flax": "a Flax model",
}
TORCHVISION_KINDS = {
    "detection": "an object detector",
    "segmentation": "a segmentation model",
    "video": "a video model",
    "optical_flow": "an optical flow model",
    "quantization": "a quantised model, which has no gradients",
}


@dataclass(frozen=True)
class Source:
    """A module, and whatever its origin says about using it."""

    module: nn.Module
    preprocess: Preprocess | None = None
    classes: list[str] | None = None
    task: TaskName | None = None
    code_sha256: str | None = None
    untrained: bool = False
    """Some weights are still as random as they were built."""
    published: bool = False
    """The weights are the source's own, so its preprocessing is the one that they expect."""


def load(config: ModelConfig, live: nn.Module | None) -> Source:
    """The model, with the preprocessing that the config, the checkpoint and its source give."""
    if live is not None:
        if config.weights:
            raise InputError("A live model is audited as it is. Remove model.weights.")
        return _with_settings(_described(live), config, None)
    if config.source is None:
        raise InputError("No model is named. Set model.source, or give --model.")
    kind, _, name = config.source.partition(":")
    if config.prompts and kind != "hf":
        raise InputError("model.prompts needs a CLIP-style model from an hf: source.")
    saved = checkpoints.read(config.weights, config.weights_key) if config.weights else None
    build = {"timm": _timm, "torchvision": _torchvision, "hf": _hf, "python": _python}[kind]
    try:
        source = build(name, config, saved)
    except InputError:
        raise
    except Exception as error:  # the user's code, or a hub that cannot be reached
        raise InputError(
            f"Could not load {config.source}: {type(error).__name__}: {error}"
        ) from error
    source = replace(source, published=kind != "python" and not saved)
    if kind == "hf" and saved and saved.folder:  # its preprocessing is in a file of its own
        saved = replace(saved, preprocess={})
    return _with_settings(source, config, saved)


def _with_settings(source: Source, config: ModelConfig, saved: Checkpoint | None) -> Source:
    if saved and saved.classes and not imagenet.are_its_names(saved.classes):
        _check_order(config, saved.classes)
        source = replace(source, classes=saved.classes)
    given, trained = (
        config.preprocess.given if config.preprocess else {},
        saved.preprocess if saved else {},
    )
    if config.preprocess and config.preprocess.function:
        return replace(source, preprocess=from_function(config.preprocess))
    if config.preprocess and given.keys() >= {*ESSENTIAL}:
        chosen = preprocess.from_config(config.preprocess)
    else:
        own = source.preprocess.keys if source.preprocess else {}
        changes = {key: value for key, value in trained.items() if own.get(key) != value}
        chosen = preprocess.amended(source.preprocess, trained if changes else {}, given)
        if trained:
            origin = "From the checkpoint and the config" if given else "From the checkpoint"
            chosen = replace(
                chosen, description=chosen.description.replace("As configured", origin)
            )
    if clashes := _clashes(given, trained):
        log.warning(f"The config's preprocessing is used, but the checkpoint gives {clashes}.")
        chosen = replace(
            chosen, description=f"{chosen.description}. The checkpoint gives {clashes}"
        )
    return replace(source, preprocess=chosen)


def _check_order(config: ModelConfig, saved: list[str]) -> None:
    """Other names are a renaming. The same name in another place is a mistake."""
    given, places = config.classes or [], {words(name): i for i, name in enumerate(saved)}
    outputs = range(len(saved)) if len(given) == len(saved) else config.columns or []
    for i, name in zip(outputs, given, strict=False) if len(outputs) == len(given) else ():
        if i < len(saved) and words(saved[i]) != words(name) and words(name) in places:
            raise InputError(
                f'model.classes has "{name}" as output {i}, but the checkpoint has it as output '
                f"{places[words(name)]}. Remove model.classes, to use the checkpoint's."
            )


def _clashes(given: Keys, trained: Keys) -> str:
    def value(keys: Keys, name: str) -> np.ndarray:
        return np.array(keys[name]) / (1 if name == "size" else keys.get("range", 1))

    shared = (name for name in ESSENTIAL if name in given and name in trained)
    different = (n for n in shared if not np.allclose(value(given, n), value(trained, n), 0, 1e-3))
    return ", ".join(f"{name} {list(trained[name])}" for name in different)


def _with_head_of(saved: Checkpoint, build: Callable[..., nn.Module]) -> nn.Module:
    """The architecture with as many outputs as the checkpoint has, and its weights."""
    module = build(num_classes=2)
    name, bias = list(module.named_parameters())[-1]
    outputs = len(align(saved, module).get(name, bias))
    module = module if outputs == len(bias) else build(num_classes=outputs)
    load_weights(module, saved)
    return module


def _described(module: object, imagenet_weights: bool = False) -> Source:
    """Unwrap a module, and take the preprocessing and names that it carries."""
    if not isinstance(module, nn.Module):
        package = type(module).__module__.partition(".")[0]
        if package in FRAMEWORKS:
            raise InputError(f"This is {FRAMEWORKS[package]}. Only PyTorch models are supported.")
        raise InputError(f"The model must be a torch.nn.Module, not {type(module).__name__}.")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _described(module.module)
    if hasattr(module, "_orig_mod"):  # torch.compile
        return _described(module._orig_mod)
    _refuse_torchvision(type(module).__module__, type(module).__name__)
    if any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__):
        from auditor.models import huggingface

        return Source(module, None, *huggingface.head_of(module))
    return (
        _from_timm(module, imagenet_weights)
        if hasattr(module, "pretrained_cfg")
        else Source(module)
    )


def _from_timm(module: Any, imagenet_weights: bool) -> Source:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    settings, outputs = module.pretrained_cfg, getattr(module, "num_classes", None)
    if outputs == 0:
        raise InputError(
            "This timm model is a backbone with no classifier, so it gives no scores to audit. "
            "Set model.weights to a checkpoint that was tuned from it."
        )
    own, classes = preprocess.from_timm(module), class_names(settings.get("label_names"))
    if not classes and (subset := infer_imagenet_subset(module)):
        head = module.get_classifier() if hasattr(module, "get_classifier") else module
        head = head[0] if isinstance(head, tuple) else head  # a distilled model has two
        if imagenet_weights or imagenet.has_published_head(head, settings.get("hf_hub_id")):
            names: Any = ImageNetInfo(subset).label_descriptions()
            return Source(module, own, names, "multiclass")
    return Source(module, own, classes)


def _timm(name: str, config: ModelConfig, saved: Checkpoint | None) -> Source:
    import timm

    name = name.removeprefix("timm/")
    if ":" not in name:  # hf-hub: and local-dir: names are not in the registry
        known = [*timm.list_pretrained(), *timm.list_models()]
        if name not in known:
            raise InputError(f'timm has no model "{name}". {nearest(name, known)}')
    published: Any = None if ":" in name else timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    size = (config.preprocess and config.preprocess.size) or (
        saved and saved.preprocess.get("size")
    )
    if size and published and published.fixed_input_size:
        options["img_size"] = preprocess.sides(size)
    if saved is None:
        if (
            published
            and re.search("clip|siglip", name)
            and not re.search(r"in\d+k", f"{published.tag}")
        ):
            raise InputError(
                f"{name} is the image half of a CLIP-style model, and gives embeddings. Name the "
                "whole model with an hf: source, and give model.prompts."
            )
        return _described(timm.create_model(name, pretrained=True, **options), True)
    stem = f"{published and published.first_conv}.weight"
    if any(
        f".{key}".endswith(f".{stem}") and v.shape[1:2] == (1,) for key, v in saved.state.items()
    ):
        options["in_chans"] = 1
    module: Any = _with_head_of(saved, lambda **head: timm.create_model(name, **options, **head))
    # So that timm builds the very transform that its training script did.
    trained = saved.preprocess if "range" not in saved.preprocess else {}
    settings = {k: v for k, v in trained.items() if k not in ("size", "fit")}
    settings |= {"input_size": (3, *trained["size"])} if "size" in trained else {}
    module.pretrained_cfg = module.pretrained_cfg | settings
    return _described(
        module, imagenet.is_published_file(saved.path, module.pretrained_cfg.get("url"))
    )


def _refuse_torchvision(package: str, name: str) -> None:
    for part, kind in TORCHVISION_KINDS.items():
        if package.startswith(f"torchvision.models.{part}"):
            raise InputError(f"{name} is {kind}. {SUPPORTED}")


def _torchvision(name: str, config: ModelConfig, saved: Checkpoint | None) -> Source:
    from torchvision import models

    name, _, tag = name.partition(".")
    if name.lower() in models.list_models():
        _refuse_torchvision(models.get_model_builder(name).__module__, name)
    known = models.list_models(module=models)
    if name.lower() not in known:
        raise InputError(f'torchvision has no classifier "{name}". {nearest(name, known)}')
    versions = models.get_model_weights(name).__members__
    if tag and tag.upper() not in versions:
        raise InputError(f'torchvision\'s {name} has no weights "{tag}". {nearest(tag, versions)}')
    weights = versions[tag.upper() or "DEFAULT"]
    if saved is None:
        module = models.get_model(name, weights=weights)
    else:
        options: dict[str, Any] = {}
        if name.lower() in ("googlenet", "inception_v3"):  # as their pretrained builders set them
            options = {"transform_input": True, "aux_logits": False, "init_weights": False}
        module = _with_head_of(saved, lambda **head: models.get_model(name, **options, **head))
        same = [v for v in versions.values() if imagenet.is_published_file(saved.path, v.url)]
        if not same:
            return Source(module, preprocess.from_torchvision(weights.transforms()))
        weights = same[0]
    own = preprocess.from_torchvision(weights.transforms())
    return Source(module, own, weights.meta["categories"], "multiclass")


def _hf(name: str, config: ModelConfig, saved: Checkpoint | None) -> Source:
    if importlib.util.find_spec("transformers") is None:
        raise InputError("hf: models need transformers. Install it: pip install transformers")
    from auditor.models import huggingface

    given = config.preprocess.given if config.preprocess else {}
    stands_alone = "function" in given or given.keys() >= {*ESSENTIAL}
    if config.prompts:
        if saved:
            raise InputError("model.weights does not apply to prompts. Name the tuned folder.")
        module, reading = huggingface.zero_shot(name, config.prompts)
        return Source(
            module, None if stands_alone else huggingface.processor(name), config.prompts, reading
        )
    module = huggingface.classifier(name, saved)
    folder = saved.folder if saved else None
    beside = folder and (folder / "preprocessor_config.json").exists()
    own = None if stands_alone else huggingface.processor(str(folder) if beside else name)
    tuned = saved is not None or any(
        (Path(name) / file).exists() for file in huggingface.TRAINER_FILES
    )
    classes, task = huggingface.head_of(module, name if tuned else None, published=not tuned)
    # With no problem_type, transformers' own pipeline takes a softmax.
    return Source(module, own, classes, task or (None if saved else "multiclass"))


def _python(name: str, config: ModelConfig, saved: Checkpoint | None) -> Source:
    with imported(name) as (made, code):
        source = _described(_build(made, seed=0))
        untrained = saved is None and hash_weights(source.module) != hash_weights(
            _described(_build(made, seed=1)).module
        )
    if saved:
        load_weights(source.module, saved)
        source = _described(source.module)
    return replace(source, code_sha256=code, untrained=untrained)


def _build(made: Any, seed: int) -> object:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return made if isinstance(made, nn.Module) else made()
