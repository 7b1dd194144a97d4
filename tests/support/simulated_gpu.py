"""A device that computes on the CPU, and refuses whatever CUDA or MPS would.

Importing this module registers the device with torch for the rest of the process, so only
`pytest --simulate-gpu` does. Run as a program, it runs another script with the device in place.
"""

import runpy
import sys
import weakref
from collections import Counter
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from auditor.models import devices

NAME = "simulated"
_setup_privateuseone_for_python_backend(NAME)
getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE, HOST, aten = torch.device(NAME, 0), torch.device("cpu"), torch.ops.aten

# The host needs a value, or a shape that depends on values, before it can go on.
BLOCKING = {"_local_scalar_dense", "equal", "allclose", "nonzero", "bincount", "masked_select"}
TAKE_HOST_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


@dataclass
class Meter:
    """The device's memory, and what it has refused or made the host wait for."""

    capacity: float = inf
    storages: dict = field(default_factory=dict)
    used: int = 0
    overdrawn: bool = False
    """Whether a backward pass ran out of memory, which the next allocation then reports."""
    waits: Counter = field(default_factory=Counter)
    """By the line of the product that caused them."""
    refusals: list = field(default_factory=list)
    """Kept because the product may catch the exception and carry on."""

    def allocate(self, storage):
        if storage._cdata in self.storages:
            return
        self.overdrawn |= self.used + storage.nbytes() > self.capacity
        if self.overdrawn and not _in_backward_pass():
            self.overdrawn = False
            raise torch.OutOfMemoryError("The simulated GPU is out of memory.")
        self.storages[storage._cdata] = storage.nbytes()
        self.used += storage.nbytes()
        weakref.finalize(storage, self._release, storage._cdata)

    def _release(self, address):
        self.used -= self.storages.pop(address)

    def wait(self):
        self.waits[_caller()] += 1

    def refuse(self, error):
        self.refusals.append(f"{_caller()}: {error}")
        if not _in_backward_pass():
            raise error


meter = Meter()


def _in_backward_pass():
    """An exception there would abort the process, for a device that is written in Python."""
    return torch._C._current_graph_task_id() != -1


def _caller():
    frame, package = sys._getframe(), str(Path(devices.__file__).parents[1])
    while frame.f_back and not frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class DeviceTensor(torch.Tensor):
    """Says that it is on the device, and keeps its numbers in a tensor on the host."""

    __slots__ = ("on_host",)
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            meter.refuse(TypeError("MPS has no float64."))
        meter.allocate(values.untyped_storage())
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.on_host = values
        return tensor

    def __repr__(self):
        return f"{self.on_host!r} on {DEVICE}"

    def data_ptr(self):
        return self.on_host.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            meter.refuse(TypeError("A tensor must be copied to the host to become an array."))
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        _check_devices(name, operator._schema.is_mutable, args, kwargs)
        copied_into_host = name == "copy_" and not isinstance(args[0], cls)
        to_host = copied_into_host or kwargs.get("device") == HOST
        if to_host or name in BLOCKING:
            meter.wait()
        host_args, host_kwargs = pytree.tree_map_only(cls, lambda t: t.on_host, (args, kwargs))
        if "device" in host_kwargs:
            host_kwargs["device"] = HOST
        result = operator(*host_args, **host_kwargs)
        if to_host:
            return result
        result = pytree.tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operator, args, kwargs, result)


def _check_devices(name, writes, args, kwargs):
    """Refuse a host tensor or generator among the operands, apart from those that CUDA allows."""
    if name == "copy_":
        return
    if name in TAKE_HOST_INDICES and isinstance(args[0], DeviceTensor):
        args = (args[0], *args[2:])
    for operand in pytree.tree_leaves((args, kwargs)):
        if isinstance(operand, torch.Generator):
            meter.refuse(RuntimeError(f"{name} was given the host's random generator."))
        if isinstance(operand, torch.Tensor) and not isinstance(operand, DeviceTensor):
            read_as_scalar = operand.ndim == 0 and not (writes and operand is args[0])
            if not read_as_scalar:
                meter.refuse(RuntimeError(f"{name} has tensors on two devices."))


def _copy_in(source, target, non_blocking=False):
    target.on_host.copy_(source)
    return target


def _creating(operator):
    def create(*args, **kwargs):
        return DeviceTensor(operator(*args, **{**kwargs, "device": HOST, "pin_memory": False}))

    return create


# These have no tensor among their operands, so torch cannot send them to the subclass.
CREATORS = {
    aten.empty: ["memory_format"],
    aten.empty_strided: ["default"],
    aten.arange: ["default", "start", "start_step"],
    aten.eye: ["default", "m"],
    aten.linspace: ["default"],
}
_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_copy_from", _copy_in, "PrivateUse1")
for _packet, _overloads in CREATORS.items():
    for _overload in (getattr(_packet, each) for each in _overloads):
        _kernels.impl(_overload, _creating(_overload), "PrivateUse1")


def _in_bfloat16(operator):
    def cast(*args):
        with torch.autocast(NAME, enabled=False):
            return operator(*pytree.tree_map_only(torch.Tensor, torch.Tensor.bfloat16, args))

    return cast


# Autocast lowers these operators, and lets every other through.
_fallback = torch.library.Library("_", "IMPL")
_fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _overload in (aten.conv2d.default, aten.linear.default, aten.matmul.default):
    _kernels.impl(_overload, _in_bfloat16(_overload), "AutocastPrivateUse1")

devices.gpus = lambda: [str(DEVICE)]
devices.BATCH_SIZES[NAME] = devices.BATCH_SIZES["cuda"]

if __name__ == "__main__":
    sys.argv = sys.argv[1:]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit("\n".join(meter.refusals) or 0)
