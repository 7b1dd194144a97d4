"""Builds the module that a config names, with its preprocessing and class names."""

import importlib.util
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from auditor.config import ModelConfig, TaskName
from auditor.data.tokenizer import Tokenizer
from auditor.errors import InputError, suggest_names
from auditor.modalities import preprocess
from auditor.modalities.preprocess import ESSENTIAL_KEYS, Preprocess
from auditor.models import checkpoints, imagenet
from auditor.models.checkpoints import Checkpoint
from auditor.models.errors import BuiltEstimatorError
from auditor.models.estimator_parts import is_estimator
from auditor.models.preprocessing import choose_preprocess
from auditor.models.training_settings import class_names
from auditor.models.usercode import import_object
from auditor.models.weights import align_state, hash_weights, load_weights
from auditor.text import word_stems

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
class LoadedModule:
    """A module, and whatever its origin says about using it."""

    module: nn.Module
    preprocess: Preprocess | None = None
    classes: list[str] | None = None
    task: TaskName | None = None
    code_sha256: str | None = None
    untrained: bool = False
    """Whether some weights are still as random as they were built."""
    published: bool = False
    """Whether the weights are the source's own, so that they expect its preprocessing."""
    tokenizer: Tokenizer | None = None
    """Only a text classifier has one, and it then has no `preprocess`."""


def is_text_pipeline(model: object) -> bool:
    """Return whether it is a text-classification pipeline, without importing transformers."""
    return any(base.__name__ == "TextClassificationPipeline" for base in type(model).__mro__)


def load_module(config: ModelConfig, live: nn.Module | None) -> LoadedModule:
    """Return the `live` module or else the config's, with its preprocessing and classes."""
    if live is not None:
        if config.weights:
            raise InputError("A live model is audited as it is. Remove model.weights.")
        return _apply_settings(_inspect_module(live), config, None)
    if config.source is None:
        raise InputError("No model is named. Set model.source, or give --model.")
    kind, _, name = config.source.partition(":")
    if config.prompts and kind != "hf":
        raise InputError("model.prompts needs a CLIP-style model from an hf: source.")
    checkpoint = (
        checkpoints.read_checkpoint(config.weights, config.weights_key) if config.weights else None
    )
    build = {
        "timm": _load_timm,
        "torchvision": _load_torchvision,
        "hf": _load_hf,
        "python": _load_python,
    }[kind]
    try:
        source = build(name, config, checkpoint)
    except InputError:
        raise
    except Exception as error:  # the user's code, or a hub that cannot be reached
        raise InputError(
            f"Could not load {config.source}: {type(error).__name__}: {error}"
        ) from error
    source = replace(source, published=kind != "python" and not checkpoint)
    if kind == "hf" and checkpoint and checkpoint.folder:
        # Its preprocessing is in a file of its own.
        checkpoint = replace(checkpoint, preprocess={})
    return _apply_settings(source, config, checkpoint)


def _apply_settings(
    source: LoadedModule, config: ModelConfig, checkpoint: Checkpoint | None
) -> LoadedModule:
    """Override the source's classes and preprocessing with the checkpoint's, then the config's."""
    if checkpoint and checkpoint.classes and not imagenet.are_its_names(checkpoint.classes):
        _check_class_order(config, checkpoint.classes)
        source = replace(source, classes=checkpoint.classes)
    if source.tokenizer:
        return replace(source, tokenizer=_configured_tokenizer(source, config))
    if config.max_tokens:
        raise InputError("model.max_tokens needs a text classifier from transformers. Remove it.")
    trained = checkpoint.preprocess if checkpoint else {}
    return replace(
        source, preprocess=choose_preprocess(source.preprocess, trained, config.preprocess)
    )


def _configured_tokenizer(source: LoadedModule, config: ModelConfig) -> Tokenizer:
    """Check that the config suits a text classifier, and apply its `max_tokens`."""
    assert source.tokenizer
    if config.preprocess:
        raise InputError("[model.preprocess] is for images, and this model reads text. Remove it.")
    _check_class_order(config, source.classes or [])
    return replace(source.tokenizer, max_tokens=config.max_tokens or source.tokenizer.max_tokens)


def _check_class_order(config: ModelConfig, trained: list[str]) -> None:
    """Raise InputError if the config gives one of the checkpoint's classes to another output.

    Names that the checkpoint does not have are allowed, as a renaming.
    """
    given = config.classes or []
    outputs = range(len(trained)) if len(given) == len(trained) else config.columns or []
    if len(outputs) != len(given):
        return
    indices = {word_stems(name): i for i, name in enumerate(trained)}
    for i, name in zip(outputs, given, strict=True):
        if (
            i < len(trained)
            and word_stems(trained[i]) != word_stems(name)
            and word_stems(name) in indices
        ):
            raise InputError(
                f'model.classes has "{name}" as output {i}, but the checkpoint has it as output '
                f"{indices[word_stems(name)]}. Remove model.classes, to use the checkpoint's."
            )


def _build_to_fit(checkpoint: Checkpoint, build: Callable[..., nn.Module]) -> nn.Module:
    """Build the architecture with as many outputs as the checkpoint has, and load its weights."""
    module = build(num_classes=2)
    name, bias = list(module.named_parameters())[-1]
    outputs = len(align_state(checkpoint, module).get(name, bias))
    module = module if outputs == len(bias) else build(num_classes=outputs)
    load_weights(module, checkpoint)
    return module


def _inspect_module(module: object, imagenet_weights: bool = False) -> LoadedModule:
    """Unwrap a module, and take the preprocessing and names that it carries."""
    if is_text_pipeline(module):
        return _inspect_text(cast(Any, module).model, pipeline=module)
    if not isinstance(module, nn.Module):
        package = type(module).__module__.partition(".")[0]
        if package in FRAMEWORKS:
            raise InputError(
                f"This is {FRAMEWORKS[package]}. Give a function that runs it on one input or, "
                "for images, an ONNX file."
            )
        raise InputError(f"The model must be a torch.nn.Module, not {type(module).__name__}.")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _inspect_module(module.module)
    if hasattr(module, "_orig_mod"):  # torch.compile
        return _inspect_module(module._orig_mod)
    _refuse_torchvision(type(module).__module__, type(module).__name__)
    if any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__):
        from auditor.models import huggingface, text_classifiers

        if text_classifiers.is_text_classifier(module):
            return _inspect_text(module)
        return LoadedModule(module, None, *huggingface.classes_and_task(module))
    return (
        _inspect_timm(module, imagenet_weights)
        if hasattr(module, "pretrained_cfg")
        else LoadedModule(module)
    )


def _inspect_text(module: Any, name: str | None = None, pipeline: Any = None) -> LoadedModule:
    """Take a text classifier's tokenizer from its pipeline, from `name` or from its own origin."""
    from auditor.models import text_classifiers

    if pipeline:
        tokenizer = text_classifiers.pipeline_tokenizer(pipeline)
    else:
        tokenizer = text_classifiers.own_tokenizer(module, name or module.name_or_path)
    classes, task = class_names(module.config.id2label), text_classifiers.task_of(module, pipeline)
    return LoadedModule(module, None, classes, task, tokenizer=tokenizer)


def _inspect_timm(module: Any, imagenet_weights: bool) -> LoadedModule:
    """Take a timm model's preprocessing and names. ImageNet's names need ImageNet's head."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    settings, outputs = module.pretrained_cfg, getattr(module, "num_classes", None)
    if outputs == 0:
        raise InputError(
            "This timm model is a backbone with no classifier, so it gives no scores to audit. "
            "Set model.weights to a checkpoint that was tuned from it."
        )
    default, classes = preprocess.from_timm(module), class_names(settings.get("label_names"))
    if not classes and (subset := infer_imagenet_subset(module)):
        head = module.get_classifier() if hasattr(module, "get_classifier") else module
        head = head[0] if isinstance(head, tuple) else head  # a distilled model has two
        if imagenet_weights or imagenet.has_published_head(head, settings.get("hf_hub_id")):
            names: Any = ImageNetInfo(subset).label_descriptions()
            return LoadedModule(module, default, names, "multiclass")
    return LoadedModule(module, default, classes)


def _load_timm(name: str, config: ModelConfig, checkpoint: Checkpoint | None) -> LoadedModule:
    import timm

    name = name.removeprefix("timm/")
    if ":" not in name:  # hf-hub: and local-dir: names are not in the registry
        known = [*timm.list_pretrained(), *timm.list_models()]
        if name not in known:
            raise InputError(f'timm has no model "{name}". {suggest_names(name, known)}')
    published: Any = None if ":" in name else timm.get_pretrained_cfg(name)
    options: dict[str, Any] = {}
    size = (config.preprocess and config.preprocess.size) or (
        checkpoint and checkpoint.preprocess.get("size")
    )
    if size and published and published.fixed_input_size:
        options["img_size"] = preprocess.sides(size)
    if checkpoint is None:
        tuned_on_imagenet = published and re.search(r"in\d+k", f"{published.tag}")
        if published and re.search("clip|siglip", name) and not tuned_on_imagenet:
            raise InputError(
                f"{name} is the image half of a CLIP-style model, and gives embeddings. Name the "
                "whole model with an hf: source, and give model.prompts."
            )
        return _inspect_module(
            timm.create_model(name, pretrained=True, **options), imagenet_weights=True
        )
    stem = f"{published and published.first_conv}.weight"
    # A first convolution with one input channel means that the model was tuned on grey images.
    if any(
        f".{key}".endswith(f".{stem}") and v.shape[1:2] == (1,)
        for key, v in checkpoint.state.items()
    ):
        options["in_chans"] = 1
    module: Any = _build_to_fit(
        checkpoint, lambda **head: timm.create_model(name, **options, **head)
    )
    # So that timm builds the very transform that its training script did.
    trained = checkpoint.preprocess if "range" not in checkpoint.preprocess else {}
    settings = {k: v for k, v in trained.items() if k not in ("size", "fit")}
    if "size" in trained:
        settings["input_size"] = (3, *trained["size"])
    module.pretrained_cfg = module.pretrained_cfg | settings
    return _inspect_module(
        module, imagenet.is_published_file(checkpoint.path, module.pretrained_cfg.get("url"))
    )


def _refuse_torchvision(package: str, name: str) -> None:
    for part, kind in TORCHVISION_KINDS.items():
        if package.startswith(f"torchvision.models.{part}"):
            raise InputError(f"{name} is {kind}. {SUPPORTED}")


def _load_torchvision(
    name: str, config: ModelConfig, checkpoint: Checkpoint | None
) -> LoadedModule:
    from torchvision import models

    name, _, tag = name.partition(".")
    if name.lower() in models.list_models():
        _refuse_torchvision(models.get_model_builder(name).__module__, name)
    known = models.list_models(module=models)
    if name.lower() not in known:
        raise InputError(f'torchvision has no classifier "{name}". {suggest_names(name, known)}')
    versions = models.get_model_weights(name).__members__
    if tag and tag.upper() not in versions:
        raise InputError(
            f'torchvision\'s {name} has no weights "{tag}". {suggest_names(tag, versions)}'
        )
    weights = versions[tag.upper() or "DEFAULT"]
    if checkpoint is None:
        module = models.get_model(name, weights=weights)
    else:
        options: dict[str, Any] = {}
        if name.lower() in ("googlenet", "inception_v3"):  # as their pretrained builders set them
            options = {"transform_input": True, "aux_logits": False, "init_weights": False}
        module = _build_to_fit(checkpoint, lambda **head: models.get_model(name, **options, **head))
        same = [v for v in versions.values() if imagenet.is_published_file(checkpoint.path, v.url)]
        if not same:
            return LoadedModule(module, preprocess.from_torchvision(weights.transforms()))
        weights = same[0]
    default = preprocess.from_torchvision(weights.transforms())
    return LoadedModule(module, default, weights.meta["categories"], "multiclass")


def _load_hf(name: str, config: ModelConfig, checkpoint: Checkpoint | None) -> LoadedModule:
    if importlib.util.find_spec("transformers") is None:
        raise InputError("hf: models need transformers. Install it: pip install transformers")
    from auditor.models import huggingface, text_classifiers

    given = config.preprocess.given if config.preprocess else {}
    fully_configured = "function" in given or given.keys() >= {*ESSENTIAL_KEYS}
    if config.prompts:
        if checkpoint:
            raise InputError("model.weights does not apply to prompts. Name the tuned folder.")
        module, prompt_task = huggingface.zero_shot(name, config.prompts)
        return LoadedModule(
            module,
            None if fully_configured else huggingface.processor(name),
            config.prompts,
            prompt_task,
        )
    module = huggingface.classifier(name, checkpoint)
    folder = checkpoint.folder if checkpoint else None
    if text_classifiers.is_text_classifier(module):
        has_tokenizer = folder and (folder / "tokenizer_config.json").exists()
        source = _inspect_text(module, str(folder) if has_tokenizer else name)
        # Bare weights do not say whether the classes that they were tuned for exclude one another.
        return replace(source, task=None) if checkpoint and not folder else source
    beside = folder and (folder / "preprocessor_config.json").exists()
    default = None if fully_configured else huggingface.processor(str(folder) if beside else name)
    tuned = checkpoint is not None or any(
        (Path(name) / file).exists() for file in huggingface.TRAINER_FILES
    )
    classes, task = huggingface.classes_and_task(
        module, name if tuned else None, published=not tuned
    )
    # With no problem_type, transformers' own pipeline takes a softmax.
    return LoadedModule(module, default, classes, task or (None if checkpoint else "multiclass"))


def _load_python(name: str, config: ModelConfig, checkpoint: Checkpoint | None) -> LoadedModule:
    """Load the module, or call the function that builds it, from the user's own code."""
    with import_object(name) as (factory, code):
        built = _build(factory, seed=0)
        if is_estimator(built):
            raise BuiltEstimatorError(built)
        source = _inspect_module(built)
        # Weights that change with the seed were not loaded from anywhere.
        untrained = checkpoint is None and hash_weights(source.module) != hash_weights(
            _inspect_module(_build(factory, seed=1)).module
        )
    if checkpoint:
        load_weights(source.module, checkpoint)
        source = _inspect_module(source.module)
    return replace(source, code_sha256=code, untrained=untrained)


def _build(factory: Any, seed: int) -> object:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        is_built = isinstance(factory, nn.Module) or is_text_pipeline(factory)
        return factory if is_built else factory()
