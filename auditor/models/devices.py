"""Chooses a device, and makes it compute as the CPU does."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from auditor.errors import InputError, quoted

# Small batches stay in a CPU's cache; a GPU needs large ones to be busy.
BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 128}


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    """Return the named device. With "auto" or "cuda", each rank gets a GPU of its own."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    available = [f"cuda:{i}" for i in range(gpu_count)]
    if torch.backends.mps.is_available():
        available.append("mps")
    available.append("cpu")
    wanted = name.lower()
    if wanted in ("auto", "cuda") and gpu_count:
        wanted = available[local_rank % gpu_count]
    elif wanted == "auto":
        wanted = available[0]
    if wanted not in available:
        raise InputError(f'There is no device "{name}" here. Use {quoted(["auto", *available])}.')
    return torch.device(wanted)


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in repeatable float32, whatever mode the caller is in. CUDA defaults to TF32."""
    backends = torch.backends
    settings = [
        (backends.cuda.matmul, "fp32_precision", "ieee"),
        (backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (backends.cudnn, "deterministic", True),
        (backends.cudnn, "benchmark", False),
    ]
    with ExitStack() as stack:
        for owner, name, value in settings if device.type == "cuda" else []:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether the error means that a device ran out of memory."""
    # Only CUDA has an exception type for it.
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(p in str(error) for p in phrases)
