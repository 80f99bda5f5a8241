"""Saves a COMET checkpoint with unbabel-comet. It runs in that package's environment.

python tests/make_comet.py FOLDER [ENCODER]

The settings are those of wmt22-comet-da, and the estimator's weights are random. Without ENCODER,
the encoder is a tiny random one with XLM-RoBERTa's real tokenizer.
"""

import sys
from pathlib import Path

import pytorch_lightning
import torch
import transformers
from comet.models import RegressionMetric
from pytorch_lightning.core.saving import save_hparams_to_yaml

BASE = "FacebookAI/xlm-roberta-base"


def tiny_encoder(folder):
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.AutoConfig.from_pretrained(
        BASE, num_hidden_layers=3, initializer_range=0.3, **shape
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(BASE).save_pretrained(folder)
    return str(folder)


def main(folder, encoder=None):
    folder = Path(folder).resolve()
    torch.manual_seed(0)
    model = RegressionMetric(
        pretrained_model=encoder or tiny_encoder(folder / "encoder"),
        layer_transformation="sparsemax",
        layer_norm=False,
        hidden_sizes=[3072, 1024] if encoder else [32, 16],
    )
    with torch.no_grad():
        scalars = model.layerwise_attention.scalar_parameters
        for scalar in scalars:  # zeros would hide the sparsemax
            scalar.normal_(std=0.3)
        scalars[1].fill_(-2)
        scalars[-1].fill_(0.4)  # so that every layer has to be run
        model.layerwise_attention.gamma.fill_(1.3)
        for weight in model.estimator.parameters():  # so that scores spread widely
            weight.mul_(4)
    trainer = pytorch_lightning.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(model)
    trainer.save_checkpoint(folder / "checkpoints" / "model.ckpt")
    save_hparams_to_yaml(folder / "hparams.yaml", model.hparams)


if __name__ == "__main__":
    main(*sys.argv[1:])
