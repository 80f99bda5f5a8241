"""The states on which a control is matched, and the features that match."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from causalcheck.engine.data.example import Example
from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.direction import Direction
from causalcheck.engine.features.sae import Sae
from causalcheck.engine.model.edits import At
from causalcheck.engine.model.queue import Row
from causalcheck.engine.run.executor import Executor
from causalcheck.engine.study.schema import CoreStudy


def edited_states(
    executor: Executor, study: CoreStudy, examples: Sequence[Example], feature: Direction, at: At
) -> Tensor:
    """The states that an edit of the feature would meet, with references in place of outputs."""
    model = executor.model
    encoded = model.tokenizer.encode_continued(
        [example.prompt for example in examples],
        # Without a reference, one stand-in token leaves the prompt's own positions.
        [e.answer(study.prompts.form) if e.reference else "." for e in examples],
        study.prompts.form,
        study.decoding.max_new_tokens,
    )
    rows = [Row(p if at == "last_prompt_token" else p + rest[:-1], 0) for p, rest in encoded]
    # Not the first token, whose state is far larger than any other.
    positions = [
        range(
            min(1, len(prompt) - 1) if at == "all_positions" else len(prompt) - 1, len(row.prompt)
        )
        for row, (prompt, _) in zip(rows, encoded, strict=True)
    ]
    label = executor.label("Reading states for a control")
    layer, site = feature.layer, feature.site
    return torch.cat(model.read(rows, positions, [layer], progress=label, sites=[site])[layer])


def matched_features(feature: Direction, sae: Sae, states: Tensor, draws: int) -> list[Direction]:
    """The other features that fire about as often, each rescaled to the same mean displacement."""
    if sae.site != feature.site:
        raise CausalcheckError(
            f"{sae.name} reads a layer's {sae.site}, and the feature its {feature.site}, so none "
            "of its features can be matched with it. Use an SAE of the same site."
        )
    firing = (sae.encode(states) > 0).float().mean(0)
    distance = (firing - (feature.activation(states) != 0).float().mean()).abs()
    size, matched = _mean_displacement(feature, states), list[Direction]()
    for index in distance.argsort(stable=True).tolist():
        if len(matched) == draws:
            break
        if firing[index] == 0:
            continue
        other = sae.feature(index)
        other_size = _mean_displacement(other, states)
        if other_size > 0 and not torch.equal(other.write, feature.write):
            # A feature that never fires on these rows has no size to match.
            matched.append(replace(other, write=other.write * (size / other_size or 1.0)))
    return matched


def _mean_displacement(feature: Direction, states: Tensor) -> float:
    return float(feature.displacement(states, feature.activation(states)).norm(dim=-1).mean())
