"""Training a small SAE with sae-lens."""

import io
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path

import torch
from torch import Tensor

from causalcheck.engine.features.training_rule import Training
from causalcheck.engine.progress import progress_bar


def train_sae(
    hidden: Tensor, layer: int, settings: Training, folder: Path, label: str | None
) -> None:
    """Fits a BatchTopK SAE to `hidden`, [tokens, width], and saves it as a JumpReLU one."""
    from sae_lens import BatchTopKTrainingSAE, BatchTopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    steps = -(-settings.samples // settings.batch)
    center = hidden.mean(0)
    scale = float(hidden.shape[1] ** 0.5 / (hidden - center).norm(dim=-1).mean())
    with torch.random.fork_rng(devices=[]), progress_bar(label, steps) as bar:
        torch.default_generator.manual_seed(settings.seed)
        config = BatchTopKTrainingSAEConfig(
            d_in=hidden.shape[1],
            d_sae=settings.features,
            k=settings.k,
            # The default is made for runs of many thousands of steps.
            topk_threshold_lr=0.1,
        )
        config.metadata.hook_name = f"blocks.{layer}.hook_resid_post"
        sae = BatchTopKTrainingSAE(config)
        sae.b_dec.data = center * scale

        def batches() -> Iterator[Tensor]:
            while True:
                bar.update()
                yield hidden[torch.randint(len(hidden), (settings.batch,))] * scale

        schedule = SAETrainerConfig(
            total_training_samples=steps * settings.batch,
            train_batch_size_samples=settings.batch,
            lr=settings.learning_rate,
            lr_end=settings.learning_rate / 10,
            lr_decay_steps=steps // 5,
        )
        with redirect_stderr(io.StringIO()):  # sae-lens's own bar cannot be switched off
            SAETrainer(schedule, sae, batches()).fit()
    sae.fold_activation_norm_scaling_factor(scale)
    sae.save_inference_model(folder)
