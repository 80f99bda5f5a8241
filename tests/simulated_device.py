"""A second device with CUDA's rules, on which the GPU's code runs without a GPU.

Its tensors wrap CPU tensors or, for a large model's shapes, meta tensors that hold no data. It
refuses to mix devices, notes each wait for the device, and counts memory against a limit. The
Triton kernels are replaced by PyTorch. Importing this patches the process, so it needs its own.
"""

import sys
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from causalcheck.engine.model import hardware, network, weights
from causalcheck.engine.model.kernels import attention, norm, product

from oracle import attention_by_token

torch.utils.backend_registration._setup_privateuseone_for_python_backend("simulated")
DEVICE, aten = torch.device("simulated", 0), torch.ops.aten
TAKE_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
NEED_A_VALUE = {aten._local_scalar_dense, aten.nonzero, aten.bincount, aten.equal}
RTX_4090 = SimpleNamespace(shared_memory_per_block_optin=101_376)


class Card:
    """The device's state."""

    def __init__(self, memory=2**30, holds_data=True):
        self.memory, self.store = memory, torch.device("cpu" if holds_data else "meta")
        self.used = self.peak = self.times_full = 0
        self.waits, self.products, self._storages = Counter(), Counter(), {}

    def hold(self, tensor):
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            if self.used + storage.nbytes() > self.memory:
                self.times_full += 1
                raise torch.OutOfMemoryError("The simulated device is full.")
            self._storages[storage._cdata] = storage.nbytes()
            self.used += storage.nbytes()
            self.peak = max(self.peak, self.used)
            weakref.finalize(storage, self._release, storage._cdata)

    def wait(self):
        frame = sys._getframe()
        while frame.f_back and "engine" not in frame.f_globals["__name__"]:
            frame = frame.f_back
        self.waits[f"{frame.f_globals['__name__']}:{frame.f_lineno}"] += 1

    def _release(self, key):
        self.used -= self._storages.pop(key)


card = Card()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        card.hold(inner)
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            inner.stride(),
            inner.storage_offset(),
            dtype=inner.dtype,
            device=DEVICE,
        )
        wrapper.inner = inner
        return wrapper

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice{tuple(self.shape)}"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


class _Factories(TorchDispatchMode):
    """Sees the operations that make a tensor on the device, which no subclass can."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def _dispatch(operation, args, kwargs):
    given = tree_leaves((args, kwargs))
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    on_device = any(isinstance(each, OnDevice) for each in tensors)
    target = next((each for each in given if isinstance(each, torch.device)), None)
    arrives = target is not None and target.type == DEVICE.type
    if not on_device and not arrives:
        return operation(*args, **kwargs)
    if operation.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        with _Factories():
            return operation.decompose(*args, **kwargs)

    packet, leaves = operation.overloadpacket, target is not None and not arrives
    on_host = [each for each in tensors if not isinstance(each, OnDevice) and each.dim()]
    may_mix = packet is aten.copy_ or (packet in TAKE_HOST_INDICES and type(args[0]) is OnDevice)
    if on_device and on_host and not may_mix:
        raise RuntimeError(f"{operation} got tensors on the host and on the device.")
    if leaves or packet in NEED_A_VALUE or (on_host and not kwargs.get("non_blocking")):
        card.wait()
    if card.store.type == "meta" and leaves:
        return _made_up(args[0], kwargs.get("dtype") or args[0].dtype)
    if card.store.type == "meta" and packet is aten._local_scalar_dense:
        return _made_up(args[0], args[0].dtype).item()

    args_inside, kwargs_inside = tree_map(_unwrapped, (args, kwargs))
    results = operation(*args_inside, **kwargs_inside | ({"device": card.store} if arrives else {}))
    if leaves:
        return results
    if operation._schema.is_mutable:
        return args[0]
    # A view must be an inference tensor only if its base is one.
    with torch.inference_mode(
        args[0].is_inference() if operation.is_view else torch.is_inference_mode_enabled()
    ):
        return tree_map(lambda each: OnDevice(each) if torch.is_tensor(each) else each, results)


def _unwrapped(value):
    return value.inner if isinstance(value, OnDevice) else value


def _made_up(tensor, dtype):
    """Every edit fires, every value is finite, and no two rows get the same token."""
    if dtype == torch.int64:
        return torch.randint(3, 200, tensor.shape)
    return torch.ones((), dtype=dtype).expand(tensor.shape)


def _attend(query, cache, tiles, positions, seats, slots, *rules):
    output = query.new_zeros(query.shape)
    if card.store.type == "cpu":
        tiles, positions, seats, slots = map(_unwrapped, (tiles, positions, seats, slots))
        seat = torch.empty_like(positions)
        seat[tiles[tiles >= 0]] = seats[:, None].expand_as(tiles)[tiles >= 0]
        found = attention_by_token(query.inner, cache.inner, slots[seat], positions, *rules)
        output.inner.copy_(found)
    return output


def _product(inputs, weight, bias):
    rows = len(inputs)
    card.products["real"] += rows * weight.numel()
    card.products["padding"] += -rows % product.block_for(inputs, weight).rows * weight.numel()
    if card.store.type == "meta":
        return inputs.new_empty(rows, len(weight))
    exact = inputs.inner.double() @ weight.inner.double().T + (0 if bias is None else bias.inner)
    return OnDevice(exact.to(inputs.dtype))


def _rms_norm(rows, weight, epsilon, gain):
    if card.store.type == "meta":
        return rows.new_empty(rows.shape)
    gains = weight.inner + (gain == "plus_one")
    return OnDevice(torch.rms_norm(rows.inner, gains.shape, gains, epsilon))


def _load_model(folder, dtype, device):
    if card.store.type == "cpu":
        return weights.load_model(folder, dtype, torch.device("cpu"))
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=dtype)
    placed = {}  # a tied weight is placed once
    for module in (*model.get_decoder().modules(), model.get_output_embeddings()):
        for table in (module._parameters, module._buffers):
            for name, tensor in table.items():
                if tensor is not None:
                    table[name] = placed.setdefault(
                        tensor, torch.nn.Parameter(OnDevice(tensor.detach()), False)
                    )
    return model.eval()


@contextmanager
def simulated(memory=2**30, holds_data=True, kernels=True):
    """In this block the device `auto` is a new simulated card, which it gives."""
    global card
    card = Card(memory, holds_data)
    with ExitStack() as stack:
        for owner, replacements in {
            torch.Tensor: {"pin_memory": lambda self: self},
            torch.cuda: {
                "get_device_name": lambda _: "simulated GPU",
                "get_device_properties": lambda _: RTX_4090,
                "mem_get_info": lambda _: (card.memory - card.used, card.memory),
                "memory_reserved": lambda _: card.used,
                "memory_allocated": lambda _: card.used,
            },
            hardware: {
                "_device": lambda name: torch.device("cpu") if name == "cpu" else DEVICE,
                "_has_bfloat16": lambda _: False,
                "kernels_work": lambda *_: kernels,
            },
            hardware.Hardware: {"is_gpu": property(lambda self: self.device == DEVICE)},
            network: {"load_model": _load_model},
            attention: {"attend": _attend},
            product: {"product": _product, "blocks": lambda *a: (product.fitting_blocks(*a), 128)},
            norm: {"rms_norm": _rms_norm},
        }.items():
            stack.enter_context(mock.patch.multiple(owner, **replacements))
        stack.enter_context(_Factories())
        yield card
