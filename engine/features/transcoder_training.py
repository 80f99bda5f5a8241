"""Training a small transcoder. sae-lens has no trainer for one, but saves and loads it."""

from pathlib import Path

import torch
from torch import Tensor

from causalcheck.engine.features.training_rule import Training


def train_transcoder(
    inputs: Tensor, outputs: Tensor, layer: int, settings: Training, folder: Path
) -> None:
    """Fits a BatchTopK transcoder to an MLP's normalized inputs, and saves it as a JumpReLU one."""
    from sae_lens import JumpReLUTranscoder, JumpReLUTranscoderConfig

    random = torch.Generator().manual_seed(settings.seed)
    (x, x_mean, x_scale), (y, y_mean, y_scale) = _standardized(inputs), _standardized(outputs)
    # Each feature starts as one token's input and output, so that few are dead from the start.
    seeds = torch.randint(len(x), (settings.features,), generator=random)
    W_enc = torch.nn.functional.normalize(x[seeds])
    W_dec = torch.nn.functional.normalize(y[seeds]) / settings.k**0.5
    weights = [w.requires_grad_() for w in (W_enc, torch.zeros(settings.features), W_dec)]
    b_enc, steps = weights[1], -(-settings.samples // settings.batch)
    optimizer = torch.optim.Adam(weights, settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, 3 * (1 - n / steps)))
    with torch.enable_grad():
        for _ in range(steps):
            rows = torch.randint(len(x), (settings.batch,), generator=random)
            values = x[rows] @ W_enc.T + b_enc
            active = values * (values >= _threshold(values, settings.k))
            optimizer.zero_grad()
            (active @ W_dec - y[rows]).square().sum(-1).mean().backward()
            optimizer.step()
            schedule.step()

    with torch.no_grad():
        threshold, norms = _threshold(x @ W_enc.T + b_enc, settings.k), W_dec.norm(dim=-1)
        gain = norms * y_scale  # so that decoder rows have norm 1, as Gemma Scope's do
        state = {
            "W_enc": W_enc.T * gain / x_scale,
            "b_enc": (b_enc - W_enc @ x_mean / x_scale) * gain,
            "threshold": threshold * gain,
            "W_dec": W_dec / norms[:, None],
            "b_dec": y_mean,
        }
    width = inputs.shape[1]
    config = JumpReLUTranscoderConfig(
        width, settings.features, d_out=width, apply_b_dec_to_input=False
    )
    config.metadata.hook_name = f"blocks.{layer}.ln2.hook_normalized"
    config.metadata.hook_name_out = f"blocks.{layer}.hook_mlp_out"
    with torch.random.fork_rng(devices=[]):
        transcoder = JumpReLUTranscoder(config)
    transcoder.load_state_dict(state)
    transcoder.save_model(folder)


def _standardized(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centred, with a typical norm of 8, which suits Adam's step. Then the mean and the scale."""
    mean = states.mean(0)
    scale = ((states - mean).norm(dim=-1).median() / 8).clamp(min=1e-12)
    return (states - mean) / scale, mean, scale


def _threshold(values: Tensor, k: int) -> Tensor:
    """The value that leaves `k` features active a token, on average."""
    return values.detach().flatten().topk(k * len(values), sorted=False).values.min().clamp(min=0)
