"""Describes a model's code and settings. With its weights and computation, they key the cache."""

import hashlib
import inspect
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path

from torch import Tensor, nn

import auditor

PLAIN_TYPES = (bool, int, float, str, type(None))


def describe_code(model: nn.Module) -> list[object]:
    """List each module's class, settings and source file. The weights have their own hash."""
    settings = [
        (
            name,
            type(module).__qualname__,
            [(k, _describe_setting(v)) for k, v in vars(module).items() if k[0] != "_"],
        )
        for name, module in model.named_modules()
    ]
    sources = set()
    for kind in {base for module in model.modules() for base in type(module).__mro__}:
        with suppress(TypeError, OSError):  # built in, or typed at a prompt
            sources.add(_hash(Path(inspect.getfile(kind)).read_bytes()))
    # The code in memory, too: a notebook can redefine a class while its file stays the same.
    forwards = {getattr(module.forward, "__code__", None) for module in model.modules()}
    compiled = sorted(
        (c.co_code, c.co_names, _describe_setting(c.co_consts)) for c in forwards if c
    )
    return [settings, sorted(sources), compiled, _local_code_hashes(), auditor_code_hash()]


def hash_tensor(value: Tensor) -> str:
    return _hash(value.detach().float().cpu().numpy().tobytes())


def _describe_setting(value: object) -> str:
    if isinstance(value, Tensor):
        return hash_tensor(value)
    if isinstance(value, dict):
        return _describe_setting(list(value.items()))
    if isinstance(value, list | tuple):
        return repr([_describe_setting(item) for item in value])
    return repr(value) if isinstance(value, PLAIN_TYPES) else type(value).__qualname__


def _local_code_hashes() -> list[str]:
    """Hash every loaded module that no installer put there, since the model may call it."""
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    # Not the script itself, which differs between `auditor` and `python -m auditor`.
    modules = [
        m
        for name, m in list(sys.modules.items())
        if name.partition(".")[0] not in ("auditor", "__main__", "__mp_main__")
    ]
    files = {vars(module).get("__file__") for module in modules if inspect.ismodule(module)}
    local = (
        Path(f)
        for f in files
        if isinstance(f, str) and f.endswith(".py") and not f.startswith(installed)
    )
    return sorted(_hash(path.read_bytes()) for path in local if path.is_file())


@cache
def auditor_code_hash() -> str:
    return _hash(
        b"".join(path.read_bytes() for path in sorted(Path(auditor.__file__).parent.rglob("*.py")))
    )


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
