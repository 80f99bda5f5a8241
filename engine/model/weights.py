"""Loads a checkpoint into Transformers' classes, with its LoRA adapter if it has one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from causalcheck.engine.errors import CausalcheckError, first_line
from causalcheck.engine.model.adapter import ADAPTER_WEIGHTS, MERGE, Adapter, read_adapter
from causalcheck.engine.model.checkpoint import base_of, checkpoint_files, config_of
from causalcheck.engine.progress import without_transformers_bars

ADAPTER_KEY = re.compile(r"base_model\.model\.(.+)\.(lora_A|lora_B|base_layer)\.(weight|bias)")


class Adapted(nn.Module):
    """A linear layer and its low-rank update. Merged in half precision, the update rounds away."""

    def __init__(self, base: nn.Module, down: Tensor, up: Tensor, scale: float) -> None:
        super().__init__()
        self.base, self.down, self.up, self._scale = base, _linear(down), _linear(up), scale

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.base(inputs) + self.up(self.down(inputs.float())) * self._scale
        return outputs.to(inputs.dtype)

    def update(self) -> Tensor:
        """What it adds to the base layer's weight."""
        return self.up.weight @ self.down.weight * self._scale


def load_model(folder: Path, dtype: torch.dtype, device: torch.device) -> Any:
    """A GPU gets the weights one by one, so that the host never holds them all."""
    from transformers import AutoModelForCausalLM

    adapter, base = read_adapter(folder, folder), base_of(folder)
    # GPT-2's GELU, as one kernel in place of eight, which would take a third of the model's time.
    slow_gelu = config_of(folder).get("activation_function") == "gelu_new"
    options: dict[str, Any] = {"activation_function": "gelu_pytorch_tanh"} if slow_gelu else {}
    if device.type != "cpu":
        options["device_map"] = {"": torch.empty(0, device=device).device}
    what, remedy = f"the weights in {base}", "Use a whole causal language model in safetensors."
    with _without_adapter(base) as alone:
        model = pretrained(AutoModelForCausalLM, alone, what, remedy, dtype=dtype, **options)
    if adapter:
        _adapt(model, adapter)
    return model.eval().requires_grad_(False)


@without_transformers_bars()
def pretrained(kind: Any, folder: Path, what: str, remedy: str, **options: Any) -> Any:
    """A model of that Transformers class, with no code from the hub and no weight left random."""
    try:
        model, findings = kind.from_pretrained(
            folder,
            use_safetensors=True,
            use_kernels=False,  # kernels from the hub would change results under one key
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Transformers passes on whatever its readers raise
        raise CausalcheckError(f"Could not load {what}: {first_line(error)}. {remedy}") from error
    if missing := sorted(findings["missing_keys"]):
        raise CausalcheckError(
            f"Could not load {what}: the checkpoint lacks {len(missing)} weights, such as "
            f"{missing[0]}, which would be random. {remedy}"
        )
    return model


def as_linear(module: nn.Module) -> nn.Linear | None:
    """The module if it is linear. GPT-2's `Conv1D` is, with its weight transposed."""
    from transformers.pytorch_utils import Conv1D

    if isinstance(module, Conv1D):
        return _linear(module.weight.T, module.bias)
    return module if isinstance(module, nn.Linear) else None


@contextmanager
def _without_adapter(folder: Path) -> Iterator[Path]:
    """Transformers applies an adapter that it finds beside the weights, if PEFT is installed."""
    if not (folder / ADAPTER_WEIGHTS).is_file():
        yield folder
        return
    with TemporaryDirectory() as scratch:
        for path in checkpoint_files(folder):
            if not path.name.startswith("adapter_"):
                Path(scratch, path.name).symlink_to(path.resolve())
        yield Path(scratch)


def _adapt(model: nn.Module, adapter: Adapter) -> None:
    for name, weights in _adapter_weights(adapter).items():
        module = dict(model.named_modules()).get(name)
        linear = as_linear(module) if module else None
        down, up = weights.pop("lora_A.weight", None), weights.pop("lora_B.weight", None)
        if (
            module is None
            or linear is None
            or down is None
            or up is None
            or (down.shape, up.shape[:1])
            != ((up.shape[-1], linear.in_features), (linear.out_features,))
        ):
            raise CausalcheckError(
                f"The LoRA adapter in {adapter.folder} has weights for {name} that fit no linear "
                "layer of its base model. Use the base model that it was trained on."
            )
        for key, saved in weights.items():  # PEFT saves an adapted output layer whole
            own = getattr(module, key.removeprefix("base_layer."), None)
            if own is None or not torch.equal(own, saved.to(own)):
                raise _cannot_apply(adapter, f"{name}.{key}")
        scale = adapter.scale(name, len(down))
        model.set_submodule(name, Adapted(module, down.float(), up.float(), scale))


def _adapter_weights(adapter: Adapter) -> dict[str, dict[str, Tensor]]:
    """By the name of the module that they adapt."""
    try:
        tensors = safetensors.torch.load_file(adapter.folder / ADAPTER_WEIGHTS)
    except Exception as error:  # safetensors raises its own, and the OS's
        raise CausalcheckError(
            f"Could not read {adapter.folder / ADAPTER_WEIGHTS}: {first_line(error)}. "
            "Save or download the adapter again."
        ) from error
    by_module: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        if not (match := ADAPTER_KEY.fullmatch(key)):
            raise _cannot_apply(adapter, key)
        # Older versions of Transformers nested Gemma 3's decoder the other way.
        name = re.sub(r"^language_model\.model\.", "model.language_model.", match[1])
        by_module.setdefault(name, {})[f"{match[2]}.{match[3]}"] = tensor
    return by_module


def _cannot_apply(adapter: Adapter, key: str) -> CausalcheckError:
    return CausalcheckError(
        f"The LoRA adapter in {adapter.folder} holds {key}, and the engine applies only low-rank "
        f"updates of linear layers. {MERGE}"
    )


def _linear(weight: Tensor, bias: nn.Parameter | None = None) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    linear.register_parameter("bias", bias)
    return linear
