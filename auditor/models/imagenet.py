"""ImageNet's class names, and whether a model's weights are the published ones that they fit.

A model that is tuned with its head left 1,000 wide carries the same names, and they mean nothing.
"""

import hashlib
import re
from pathlib import Path

import torch
from safetensors import safe_open
from torch import nn


def are_its_names(classes: list[str]) -> bool:
    return len(classes) >= 1000 and any(name.startswith("tench") for name in classes[:2])


def is_published_file(path: Path, url: str | None) -> bool:
    """torchvision and timm put the start of a file's SHA-256 in its name."""
    if not (path.is_file() and (start := re.search(r"-([0-9a-f]{8,})\.", url or ""))):
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(start[1])


def has_published_head(head: nn.Module, repository: str | None) -> bool:
    """Whether the classifier is that of the hub's file, if that was ever downloaded here."""
    from huggingface_hub import try_to_load_from_cache

    cached = repository and try_to_load_from_cache(repository.rstrip("/"), "model.safetensors")
    own = [p.detach().cpu().float() for p in head.parameters() if p.ndim > 1]
    if not (isinstance(cached, str) and own):
        return False
    with safe_open(cached, "pt") as file:
        keys = file.keys()
        alike = (key for key in keys if file.get_slice(key).get_shape() == [*own[-1].shape])
        # To within the rounding of half precision.
        return any(torch.allclose(own[-1], file.get_tensor(k).float(), 1e-2, 1e-6) for k in alike)
