"""Chooses a device, and makes it compute as the CPU does."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from auditor.config.run import Precision
from auditor.errors import InputError, quoted

# Small batches stay in a CPU's cache; a GPU needs large ones to be busy.
BATCH_SIZES = {"cpu": 8, "mps": 32, "cuda": 128}


def gpus() -> list[str]:
    """Return the names of the GPUs on this machine."""
    if torch.cuda.is_available():
        return [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    return ["mps"] if torch.backends.mps.is_available() else []


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    """Return the named device. With "auto" or "cuda", each rank gets a GPU of its own."""
    found, wanted = gpus(), name.lower()
    if wanted == "auto" or (wanted == "cuda" and "cuda:0" in found):
        wanted = found[local_rank % len(found)] if found else "cpu"
    if wanted not in (*found, "cpu"):
        raise InputError(
            f'There is no device "{name}" here. Use {quoted(["auto", *found, "cpu"])}.'
        )
    return torch.device(wanted)


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in repeatable float32, whatever mode the caller is in. CUDA defaults to TF32."""
    with ExitStack() as stack:
        if device.type == "cuda":
            # Or every rank would also open a context on the first GPU.
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(cuda_arithmetic(tf32=False))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    """Lower the precision for one call of the model. The audit's own sums stay in float32."""
    if precision == "bfloat16":
        return torch.autocast(device.type, torch.bfloat16)
    return cuda_arithmetic(tf32=True) if precision == "tf32" else nullcontext()


@contextmanager
def cuda_arithmetic(*, tf32: bool) -> Iterator[None]:
    """Make CUDA's kernels repeatable, with or without TF32, and restore the caller's settings."""
    cudnn: Any = torch.backends.cudnn
    mode = "tf32" if tf32 else "ieee"
    settings = [
        *((kind, "fp32_precision", mode) for kind in (torch.backends.cuda.matmul, cudnn.conv)),
        (cudnn.rnn, "fp32_precision", mode),
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    with ExitStack() as stack:
        for owner, name, _ in settings:
            stack.callback(setattr, owner, name, getattr(owner, name))
        # torch keeps this older switch too. If they disagree, a model's own cudnn.flags() raises.
        stack.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
        cudnn.allow_tf32 = tf32
        for setting in settings:
            setattr(*setting)
        yield


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether the error means that a device ran out of memory."""
    # Only CUDA has an exception type for it.
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(p in str(error) for p in phrases)


def too_little_memory(device: torch.device) -> InputError:
    return InputError(
        f"{device} has too little memory for this audit. Try fewer layers or target_images, or "
        'device = "cpu".'
    )
