"""Build the model that a config names, with its own preprocessing and class names."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from auditor.config import ModelConfig, Task
from auditor.errors import InputError, nearest
from auditor.models.preprocess import Preprocess, from_timm, from_torchvision
from auditor.models.weights import State, align, hash_weights, load_weights, read_weights


@dataclass(frozen=True)
class Source:
    """A module, and whatever its origin says about using it."""

    module: nn.Module
    preprocess: Preprocess | None = None
    classes: list[str] | None = None
    task: Task | None = None
    code_sha256: str | None = None
    untrained: bool = False
    """Some weights are still as random as they were built."""
    published: bool = False
    """The weights are the source's own, so its preprocessing is the one that they expect."""


def load(config: ModelConfig, live: nn.Module | None) -> Source:
    if live is not None:
        if config.weights:
            raise InputError("A live model is audited as it is. Remove model.weights.")
        return _described(live)
    if config.source is None:
        raise InputError("No model is named. Set model.source, or give --model.")
    kind, _, name = config.source.partition(":")
    if config.prompts and kind != "hf":
        raise InputError("model.prompts needs a CLIP-style model from an hf: source.")
    state = read_weights(config.weights, config.weights_key) if config.weights else None
    build = {"timm": _timm, "torchvision": _torchvision, "hf": _hf, "python": _python}[kind]
    try:
        source = build(name, config, state)
    except InputError:
        raise
    except Exception as error:  # the user's code, or a hub that cannot be reached
        raise InputError(
            f"Could not load {config.source}: {type(error).__name__}: {error}"
        ) from error
    if state and config.weights:
        load_weights(source.module, state, config.weights)
    return replace(source, published=kind != "python" and not state)


def with_head_of(state: State, build: Callable[..., nn.Module]) -> nn.Module:
    """An untrained model with as many outputs as a fine-tuned checkpoint has."""
    module = build()
    name, bias = list(module.named_parameters())[-1]
    saved = align(state, module).get(name, bias)
    return module if len(saved) == len(bias) else build(num_classes=len(saved))


def _described(module: object) -> Source:
    """Unwrap a module, and take the preprocessing and names that it carries."""
    if not isinstance(module, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not {type(module).__name__}.")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _described(module.module)
    if hasattr(module, "_orig_mod"):  # torch.compile
        return _described(module._orig_mod)
    if not hasattr(module, "pretrained_cfg"):
        return Source(module)
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if getattr(module, "num_classes", None) == 0:
        raise InputError("This timm model has no classifier, so it gives no scores to audit.")
    settings: Any = module.pretrained_cfg
    classes = settings.get("label_names")
    if not classes and (subset := infer_imagenet_subset(module)):
        names: Any = ImageNetInfo(subset).label_descriptions()
        return Source(module, from_timm(module), names, "multiclass")
    return Source(module, from_timm(module), classes)


def _timm(name: str, config: ModelConfig, state: State | None) -> Source:
    import timm

    name = name.removeprefix("timm/")
    if ":" not in name:  # hf-hub: and local-dir: names are not in the registry
        known = [*timm.list_pretrained(), *timm.list_models()]
        if name not in known:
            raise InputError(f'timm has no model "{name}". {nearest(name, known)}')
    if state is None:
        return _described(timm.create_model(name, pretrained=True))
    return _described(with_head_of(state, lambda **head: timm.create_model(name, **head)))


def _torchvision(name: str, config: ModelConfig, state: State | None) -> Source:
    from torchvision import models

    name, _, tag = name.partition(".")
    known = models.list_models(module=models)
    if name.lower() not in known:
        raise InputError(f'torchvision has no classifier "{name}". {nearest(name, known)}')
    versions = models.get_model_weights(name).__members__
    if tag and tag.upper() not in versions:
        raise InputError(f'torchvision\'s {name} has no weights "{tag}". {nearest(tag, versions)}')
    weights = versions[tag.upper() or "DEFAULT"]
    if state is None:
        module = models.get_model(name, weights=weights)
    else:
        options = {}
        if name.lower() in ("googlenet", "inception_v3"):  # as their pretrained builders set them
            aux = any("aux" in key.lower() for key in state)
            options = {"transform_input": True, "aux_logits": aux, "init_weights": False}
        module = with_head_of(state, lambda **head: models.get_model(name, **options, **head))
    task: Task | None = None if state else "multiclass"
    return Source(module, from_torchvision(weights.transforms()), weights.meta["categories"], task)


def _hf(name: str, config: ModelConfig, state: State | None) -> Source:
    if importlib.util.find_spec("transformers") is None:
        raise InputError("hf: models need transformers. Install it: pip install transformers")
    from auditor.models import huggingface

    return huggingface.load(name, config, state)


def _python(name: str, config: ModelConfig, state: State | None) -> Source:
    where, _, function = name.rpartition(":")
    path = Path(where) if where.endswith(".py") else None
    before = sys.path[:]
    sys.path.insert(0, str(path.parent if path else Path.cwd()))  # for the file's own imports
    try:
        names, code = _run(path) if path else _import(where)
        if function not in names:
            offered = [key for key, value in names.items() if callable(value)]
            raise InputError(f'{where} defines no "{function}". {nearest(function, offered)}')
        source = _described(_build(names[function], seed=0))
        untrained = state is None and hash_weights(source.module) != hash_weights(
            _described(_build(names[function], seed=1)).module
        )
    finally:
        sys.path[:] = before
    return replace(source, code_sha256=code, untrained=untrained)


def _build(made: Any, seed: int) -> object:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return made if isinstance(made, nn.Module) else made()


def _import(name: str) -> tuple[dict[str, Any], str | None]:
    names = vars(importlib.import_module(name))
    file = names.get("__file__")
    return names, file and hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _run(path: Path) -> tuple[dict[str, Any], str]:
    # Compiled from the bytes that are hashed, so that no stale .pyc can stand in for them.
    code = path.read_bytes()
    digest = hashlib.sha256(code).hexdigest()
    module = sys.modules[f"audited_{digest}"] = type(sys)(f"audited_{digest}")
    module.__file__ = str(path)
    exec(compile(code, path, "exec"), vars(module))
    return vars(module), digest
