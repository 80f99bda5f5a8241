"""Times a dose sweep with controls, on the engine and with one `feature_intervention` call an arm.

python benchmarks/steering.py ENVIRONMENT_WITH_CIRCUIT_TRACER

The model is a random Gemma 2 with the real depth, and the transcoders are random too.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers
from timing import timed

from causalcheck.engine import Lab, Probe, load_study
from causalcheck.engine.model.checkpoint import find_checkpoint

TESTS = Path(__file__).parents[1] / "tests"
TOKENIZER, VOCABULARY = "HuggingFaceTB/SmolLM2-135M-Instruct", 49152
DEPTH, ACTIVE_A_TOKEN = 26, 37


def save_model(folder: Path, width: int, features: int) -> None:
    # Copied, since Transformers 4 cannot read a tokenizer that Transformers 5 has saved.
    (folder / "model").mkdir()
    for file in find_checkpoint(TOKENIZER).glob("tokenizer*.json"):
        shutil.copy(file, folder / "model")
    torch.manual_seed(0)
    shape = {"hidden_size": width, "intermediate_size": 4 * width, "head_dim": width // 9 // 2 * 2}
    config = transformers.AutoConfig.for_model(
        "gemma2",
        vocab_size=VOCABULARY,
        num_hidden_layers=DEPTH,
        max_position_embeddings=128,
        **shape,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    shutil.copytree(TESTS / "stored/circuit-tracer/transcoders", folder / "transcoders")
    # As many features a token as the source reports: 5,804 over 6 tokens and 26 layers.
    threshold = torch.special.ndtri(torch.tensor(1 - ACTIVE_A_TOKEN / features))
    for layer in range(DEPTH):
        W_enc, W_dec = torch.randn(2, features, width) / width**0.5
        weights = {"W_enc": W_enc.clone(), "W_dec": W_dec.clone(), "b_dec": torch.zeros(width)}
        weights |= {
            "b_enc": torch.zeros(features),
            "activation_function.threshold": threshold.repeat(features),
        }
        safetensors.torch.save_file(weights, folder / f"transcoders/layer_{layer}.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="one that has circuit-tracer")
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--language", default="en")
    parser.add_argument("--width", type=int, default=576)
    parser.add_argument("--features", type=int, default=16384)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_model(folder, options.width, options.features)
        keys = [f"model.name={folder}/model", "model.device=cpu", "entities.prefix=<|endoftext|>"]
        keys += [f"transcoders.source={folder}/transcoders", "transcoders.ids=[]"]
        lab = Lab(
            load_study("gemma2-entities", [*keys, f"entities.limit={options.pairs}"]),
            folder / "store",
        )
        rules, probes = lab.entities.rules, []
        for case in lab.entities.cases(options.language):
            own = case.carried(case.known, "span")
            draws = [case.scrambled(own, draw) for draw in range(lab.study.controls.draws)]
            edits = [own.scaled(dose) for dose in rules.doses] + [
                d.scaled(rules.control_dose) for d in draws
            ]
            probes += [Probe(case.unknown.tokens, case.unknown.answer[:1], each) for each in edits]
        edits_an_arm = np.mean([len(probe.features) for probe in probes])
        print(f"{len(probes)} arms of {edits_an_arm:.0f} edits, {len(probes[0].prompt)} tokens")

        seconds, ours = timed(partial(lab.entities.outcomes, probes, options.language, "Steering"))
        print(f"engine, with its leakage measures and its store: {seconds:.1f} s", flush=True)
        arms = [(probe.prompt, probe.answer[0], list(probe.features)) for probe in probes]
        (folder / "arms.json").write_text(json.dumps(arms))
        oracle = TESTS / "circuit_tracer_oracle.py"
        subprocess.check_call([options.environment / "bin/python", "-I", oracle, "time", folder])
        peer_seconds, theirs = json.loads((folder / "answer.json").read_bytes())
    difference = np.abs(np.subtract([outcome.answer for outcome in ours], theirs)).max()
    print(f"circuit-tracer: {peer_seconds:.1f} s, {peer_seconds / seconds:.1f} times as long")
    print(f"log-probabilities differ by at most {difference:.1e}")


if __name__ == "__main__":
    main()
