"""The device, dtype and memory to use."""

import platform
from dataclasses import dataclass
from importlib.metadata import distributions, version
from typing import Self

import psutil
import torch

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError, suggest

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
GIB = 2**30


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str | torch.device = "auto", dtype: str | torch.dtype = "auto") -> Self:
        """`auto` is CUDA where there is one, and bfloat16 where it has instructions of its own."""
        chosen = _device(str(device))
        name = str(dtype).removeprefix("torch.")
        if name == "auto":
            name = "bfloat16" if _has_bfloat16(chosen) else "float32"
        if name not in DTYPES:
            raise CausalcheckError(f"Unknown dtype '{name}'. {suggest(name, ['auto', *DTYPES])}")
        return cls(chosen, DTYPES[name])

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def device_name(self) -> str:
        """With a GPU's number, for another process to use the same one."""
        return str(torch.empty(0, device=self.device).device)

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def kind(self) -> str:
        """Names the kernels: two devices of one kind should give the same bits."""
        if self.is_gpu:
            return torch.cuda.get_device_name(self.device)
        bfloat16 = " with bf16" if _has_bfloat16(self.device) else ""
        return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}{bfloat16}"

    @property
    def libraries(self) -> dict[str, str]:
        """The versions of a GPU's kernels, which can change while torch's does not."""
        installed = distributions() if self.is_gpu else ()
        return {each.name: each.version for each in installed if each.name.startswith("nvidia")}

    @property
    def signature(self) -> str:
        """One line on all that decides a model's numbers, besides its files."""
        versions = [f"{name} {version(name)}" for name in ("torch", "transformers", "tokenizers")]
        kernels = [f"NVIDIA libraries {digest(self.libraries)[:8]}"] if self.is_gpu else []
        return ", ".join([self.dtype_name, self.kind, *versions, *kernels])

    @property
    def packs_weights(self) -> bool:
        """Only where that has been measured to pay, and to give the same bits in any batch."""
        measured = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        in_fp32 = self.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        return measured and in_fp32 and not self.is_gpu

    @property
    def tile_rows(self) -> int | None:
        """The one size of every matrix product, where kernels would vary with the size."""
        return 512 if self.is_gpu else None

    @property
    def key_multiple(self) -> int:
        """Keys are padded to this. Each padded length costs a GPU its own kernel launches."""
        return 64 if self.is_gpu else 16

    @property
    def may_vary_with_the_batch(self) -> bool:
        """Whether rounding could change enough outputs for a run to check."""
        return self.is_gpu or self.dtype != torch.float32

    @property
    def step_tokens(self) -> int:
        """Prompt tokens to start in one step: enough to fill the device, and no more."""
        return 16384 if self.is_gpu else 2048

    @property
    def scratch_bytes(self) -> int:
        """The most keys and values to gather at once. On a CPU they should stay in its cache."""
        return GIB if self.is_gpu else 8 * 2**20

    @property
    def logit_rows(self) -> int:
        """Tokens whose logits are held at once."""
        return 1024 if self.is_gpu else 256

    def cache_bytes(self, weight_bytes: int) -> int:
        """The memory for keys and values, once the weights are loaded."""
        if self.is_gpu:
            return torch.cuda.mem_get_info(self.device)[0] * 2 // 3
        # Enough for several hundred rows, past which a CPU gains little.
        return min(psutil.virtual_memory().available // 3, max(GIB, 2 * weight_bytes))


def take_share(seat: int, workers: int) -> None:
    """Gives one of a host's workers a visible GPU, and its share of the cores."""
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    if torch.cuda.is_available():
        torch.cuda.set_device(seat % torch.cuda.device_count())


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name not in present:
        raise CausalcheckError(f"No device '{name}' here. {suggest(name, ['auto', *present])}")
    return torch.device(name)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
