"""The configuration of a LoRA adapter, as PEFT saves it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from causalcheck.engine.errors import CausalcheckError

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
MERGE = "Merge it into the weights with PEFT's merge_and_unload(), and name the merged model."
# Each of these is applied, shows in the names and shapes of the weights, or ends with training.
UNDERSTOOD = {
    *("peft_type", "peft_version", "auto_mapping", "base_model_name_or_path", "revision"),
    *("r", "rank_pattern", "lora_alpha", "alpha_pattern", "use_rslora", "fan_in_fan_out"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("inference_mode", "lora_dropout", "eva_config", "megatron_core", "qalora_group_size"),
}
# Any other option must be off, so that one which PEFT adds later is refused, not ignored.
ALLOWED_VALUES: dict[str, tuple[object, ...]] = {
    "bias": ("none",),
    "task_type": ("CAUSAL_LM",),
    # The other ways to start, such as PiSSA, change the base weights too.
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}


@dataclass(frozen=True)
class Adapter:
    folder: Path
    base: str | None
    revision: str | None
    """The base model's."""
    alpha: float
    alpha_pattern: Mapping[str, float]
    rank_stabilized: bool

    def scale(self, module: str, rank: int) -> float:
        """The factor of that module's low-rank product."""
        own = (a for key, a in self.alpha_pattern.items() if re.match(rf"(.*\.)?({key})$", module))
        return float(next(own, self.alpha) / (rank**0.5 if self.rank_stabilized else rank))


def read_adapter(folder: Path, name: str | Path) -> Adapter | None:
    """The folder's adapter, if it has one. One that the engine would get wrong is refused."""
    files = sorted([*folder.glob(ADAPTER_CONFIG), *folder.glob("adapter_model.*")])
    if not files:
        return None
    try:
        config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        kind = config["peft_type"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CausalcheckError(
            f"The model '{name}' holds a LoRA or other PEFT adapter ({files[0].name}), but no "
            f"{ADAPTER_CONFIG} that gives its peft_type. Name a folder saved by PEFT."
        ) from error
    if kind != "LORA":
        raise CausalcheckError(
            f"The model '{name}' is a PEFT adapter of the kind {kind}, and the engine applies "
            f"LoRA alone. {MERGE}"
        )
    for key, value in config.items():
        if value and key not in UNDERSTOOD and value not in ALLOWED_VALUES.get(key, ()):
            raise CausalcheckError(
                f"The LoRA adapter '{name}' sets {key} to {json.dumps(value)}, which the engine "
                f"cannot apply. {MERGE}"
            )
    return Adapter(
        folder,
        config.get("base_model_name_or_path"),
        config.get("revision"),
        config.get("lora_alpha", 8),
        config.get("alpha_pattern") or {},
        bool(config.get("use_rslora")),
    )
