"""The device, dtype and memory to use."""

import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from importlib.metadata import distributions, version
from typing import Self

import psutil
import torch

from causalcheck.engine.digest import digest
from causalcheck.engine.errors import CausalcheckError, first_line, suggest
from causalcheck.engine.model.kernels.check import kernels_work

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
GIB = 2**30
GPU_SHARE = 0.85
"""Of its free memory. The rest is for fragments, and for the kernels' own needs."""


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
        if not self.is_gpu:
            return {}
        makers = ("nvidia", "triton") if self.has_kernels else ("nvidia",)
        # A broken install can leave a folder with no metadata in it.
        named = (each.metadata for each in distributions() if each.read_text("METADATA"))
        return {m["Name"]: m["Version"] for m in named if m.get("Name", "").startswith(makers)}

    @property
    def has_kernels(self) -> bool:
        """Whether the engine's Triton kernels are used. The first call checks them."""
        return self.is_gpu and kernels_work(torch.device(self.device_name), self.dtype)

    @property
    def signature(self) -> str:
        """One line on all that decides a model's numbers, besides its files."""
        versions = [f"{name} {version(name)}" for name in ("torch", "transformers", "tokenizers")]
        kernels = [f"NVIDIA libraries {digest(self.libraries)[:8]}"] if self.is_gpu else []
        kernels += ["Triton kernels"] if self.has_kernels else []
        return ", ".join([self.dtype_name, self.kind, *versions, *kernels])

    @property
    def packs_weights(self) -> bool:
        """Only where that has been measured to pay, and to give the same bits in any batch."""
        measured = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        in_fp32 = self.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        return measured and in_fp32 and not self.is_gpu

    @property
    def tile_rows(self) -> int | None:
        """The one size of every matrix product, where PyTorch's kernels would vary with it."""
        return 256 if self.is_gpu else None

    @property
    def row_block(self) -> int:
        """A product pads its rows to a multiple of at most this."""
        return 128 if self.is_gpu else 8

    @property
    def key_multiple(self) -> int:
        """Keys are padded to this. Each padded length costs a GPU its own kernel launches."""
        return 64 if self.is_gpu else 16

    @property
    def guesses_firing(self) -> bool:
        """Whether to wait at each edit, to learn if it fired, costs more than a wrong guess."""
        return self.is_gpu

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
        return 2**28 if self.is_gpu else 2**23

    @property
    def logit_rows(self) -> int:
        """Tokens whose logits are worth making at once."""
        return 1024 if self.is_gpu else 256

    def cache_bytes(self, weight_bytes: int) -> int:
        """The memory for keys, values and working tensors, beside what is loaded by now."""
        if self.is_gpu:
            unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(
                self.device
            )
            return int((torch.cuda.mem_get_info(self.device)[0] + unused) * GPU_SHARE)
        # Enough for several hundred rows, past which a CPU gains little.
        return min(psutil.virtual_memory().available // 3, max(GIB, 2 * weight_bytes))


def take_share(seat: int, workers: int) -> None:
    """Gives one of a host's workers a visible GPU, and its share of the cores."""
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    if torch.cuda.is_available():
        torch.cuda.set_device(seat % torch.cuda.device_count())


def _device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    if not (is_usable := torch.cuda.is_available()):
        _refuse_an_unusable_gpu()
    if name == "auto":
        name = "cuda" if is_usable else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if is_usable else []
    present = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if name not in present:
        raise CausalcheckError(f"No device '{name}' here. {suggest(name, ['auto', *present])}")
    if name != "cpu":
        try:
            torch.ones(1, device=name)  # a torch may see a GPU that it has no code for
        except RuntimeError as error:
            raise _unusable(torch.cuda.get_device_name(name), first_line(error)) from error
    return torch.device(name)


def _refuse_an_unusable_gpu() -> None:
    """A study that was meant for a GPU would take weeks on the CPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True, check=False)
    if "mismatch" in found.stdout:
        raise _unusable("GPU", "the driver was updated, and needs a restart of the machine")
    if found.returncode == 0 and found.stdout.strip():
        gpu, _, driver = found.stdout.splitlines()[0].rpartition(", ")
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
        raise _unusable(gpu, f"it is built for {build}, and the driver is version {driver}")


def _unusable(gpu: str, cause: str) -> CausalcheckError:
    return CausalcheckError(
        f"torch {torch.__version__} cannot use this machine's {gpu}: {cause}. Install a torch that "
        "fits the driver: `uv pip install --torch-backend=auto --reinstall-package=torch torch`. "
        "To run on the CPU all the same, set model.device=cpu."
    )


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
