"""The GPU's code, as far as it can be tested without one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")
TYPES = {torch.float32: "*fp32", torch.bfloat16: "*bf16"}
SMALLEST_SHARED_MEMORY = 99 * 1024  # a block's, on the RTX 3090 and 4090, the A10 and the L4


def passes_alone(name, **environment):
    checks = Path(__file__).with_name(name)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    return subprocess.run(command, env=os.environ | environment).returncode == 0


def test_the_engine_on_a_simulated_device():
    assert passes_alone("device_checks.py", CUDA_VISIBLE_DEVICES="")


def test_the_kernels_match_pytorch():
    assert passes_alone(
        "kernel_checks.py", TRITON_INTERPRET=str(int(not torch.cuda.is_available()))
    )


def compiled(kernel, target, types, settings):
    from triton.backends.compiler import GPUTarget

    options = {key: settings.pop(key) for key in list(settings) if key.islower()}
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(settings)], strict=True))
    aligned = {(n,): [["tt.divisibility", 16]] for n, kind in enumerate(types) if "*" in kind}
    source = triton.compiler.ASTSource(kernel, signature, settings, aligned)
    return triton.compile(source, GPUTarget("cuda", target, 32), options)


@pytest.mark.parametrize(("target", "dtype"), [(80, torch.float32), (90, torch.bfloat16)])
def test_the_kernels_compile_at_gemmas_shapes(target, dtype):
    from causalcheck.engine.model.kernels import attention, norm, product

    values, query = TYPES[dtype], torch.empty(1, 8, 256, dtype=dtype)
    types = [values] * 3 + ["*i64"] * 3 + ["*i32"] + ["i32"] * 3 + ["fp32"] * 2
    block = (product.FULL_BLOCKS if dtype == torch.float32 else product.HALF_BLOCKS)[-1]
    for kernel, given, settings in [
        (attention.attend_kernel, types, attention.settings(query, 4, is_capped=True)),
        (
            product.product_kernel,
            [values] * 4 + ["i32"] * 2,
            product.settings(block, dtype.itemsize, 2304),
        ),
        (norm.norm_kernel, [values] * 3 + ["fp32"], norm.settings(2304, "plus_one")),
    ]:
        built = compiled(kernel, target, given, settings)
        assert f"sm_{target}" in built.asm["ptx"]
        assert built.metadata.shared <= SMALLEST_SHARED_MEMORY
