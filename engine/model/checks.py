"""Whether rows, edits and features fit a model. Each check raises an error that says why not."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import get_args

from causalcheck.engine.errors import CausalcheckError, suggest
from causalcheck.engine.features.direction import Direction, ReadPoint, SublayerFeature
from causalcheck.engine.features.transcoder import Transcoders
from causalcheck.engine.model.edits import AnyEdit, Edit, SetFeatures, SiteEdit, VectorEdit
from causalcheck.engine.model.network import Network
from causalcheck.engine.model.queue import Row
from causalcheck.engine.model.sites import Site
from causalcheck.engine.model.tokenizer import Tokens


def check_job(network: Network, rows: Sequence[Row], arms: Sequence[Sequence[AnyEdit]]) -> None:
    edits = [edit for arm in arms for edit in arm]
    for feature in (edit.feature for edit in edits if isinstance(edit, Edit)):
        _check_feature(network, feature)
    for sites, width in {
        (edit.site_set, None if edit.along is None else len(edit.along))
        for edit in edits
        if isinstance(edit, SiteEdit)
    }:
        for site in sites.sites:
            _check_site(network, site, width)
    _check_vectors(network, rows, arms)
    sets = [[edit for edit in arm if isinstance(edit, SetFeatures)] for arm in arms]
    if any(len(arm) > 1 for arm in sets):
        raise CausalcheckError("An arm has two SetFeatures. List their features in one.")
    for transcoders in {id(e.transcoders): e.transcoders for arm in sets for e in arm}.values():
        check_transcoders(network, transcoders)
    reach = [arm[0].features.position.max(initial=0) if arm else 0 for arm in sets]
    for row in rows:
        if not row.prompt:
            raise CausalcheckError("A prompt is empty. Give the model at least one token.")
        if reach[row.arm] >= len(row.prompt):
            raise CausalcheckError(
                f"A feature is set at position {reach[row.arm]} of a prompt of "
                f"{len(row.prompt)} tokens. Leave out the features that lie past its end."
            )
    check_tokens(network, {row.prompt + row.continuation for row in rows})


def check_tokens(network: Network, sequences: Iterable[Tokens]) -> None:
    for tokens in sequences:
        if len(tokens) > network.context:
            raise CausalcheckError(
                f"A prompt has {len(tokens)} tokens, which passes the model's context of "
                f"{network.context}. Shorten it."
            )
        for token in (min(tokens), max(tokens)):
            if not 0 <= token < network.vocabulary:
                raise CausalcheckError(
                    f"There is no token {token}: the model has {network.vocabulary}. "
                    "Encode prompts and answers with this model's tokenizer."
                )


def check_positions(indices: Iterable[int], length: int) -> None:
    if outside := [index for index in indices if not -length <= index < length]:
        raise CausalcheckError(
            f"Position {outside[0]} lies outside a prompt of {length} tokens. "
            "Choose positions that every prompt has."
        )


def check_samples(samples: Sequence[int], pairs: int) -> None:
    if len(samples) != pairs:
        raise CausalcheckError(
            f"There are {pairs} pairs and {len(samples)} sample numbers. Give one for each pair."
        )
    if wrong := [each for each in samples if not isinstance(each, Integral) or each < 0]:
        raise CausalcheckError(f"A sample's number is {wrong[0]!r}. Count samples from 0.")


def check_answers(network: Network, rows: Sequence[Row], wrong: Sequence[Tokens]) -> None:
    if len(rows) != len(wrong):
        raise CausalcheckError(
            f"There are {len(rows)} rows and {len(wrong)} wrong answers. Give one for each row."
        )
    for number, (row, other) in enumerate(zip(rows, wrong, strict=True)):
        if not row.continuation or not other:
            raise CausalcheckError(f"An answer of row {number} is empty. Give at least one token.")
    check_tokens(network, set(map(tuple, wrong)))


def check_reading(network: Network, layers: Sequence[int], points: Sequence[ReadPoint]) -> None:
    for layer in layers:
        _check_layer(network, layer, "The activations")
    known = get_args(ReadPoint)
    if unknown := [point for point in points if point not in known]:
        raise CausalcheckError(
            f"Unknown point in a layer '{unknown[0]}'. {suggest(str(unknown[0]), known)}"
        )


def check_transcoders(network: Network, transcoders: Transcoders) -> None:
    for layer, transcoder in transcoders.items():
        _check_layer(network, layer, "A transcoder")
        _check_width(transcoder.width, network.width, "A transcoder")


def _check_feature(network: Network, feature: Direction) -> None:
    name, width = f"'{feature.name}'", network.width
    _check_layer(network, feature.layer, name)
    if isinstance(feature, SublayerFeature):
        width = network.widths[feature.point]
        if feature.before_norm and network.parts.output_norms:
            raise CausalcheckError(
                f"{name} was made for a module's output, which this model passes through a norm "
                "before the engine can edit it. Use an SAE of hook_attn_out or hook_mlp_out."
            )
    _check_width(len(feature.read), width, name)


def _check_vectors(
    network: Network, rows: Sequence[Row], arms: Sequence[Sequence[AnyEdit]]
) -> None:
    indices: dict[int, list[int]] = {}
    for arm, edits in enumerate(arms):
        for edit in (edit for edit in edits if isinstance(edit, VectorEdit)):
            for layer, vector in edit.vectors.items():
                _check_layer(network, layer or 0, f"'{edit.name}'")
                _check_width(len(vector.values), network.width, f"'{edit.name}'")
            if not isinstance(edit.at, str):
                indices.setdefault(arm, []).extend(edit.at)
    for arm, length in {(row.arm, len(row.prompt)) for row in rows if row.arm in indices}:
        check_positions(indices[arm], length)


def _check_site(network: Network, site: Site, along_width: int | None) -> None:
    site.check(network.shape)
    width = {"head": network.head_width, "neuron": 1}.get(site.kind, network.width)
    if along_width not in (None, width):
        raise CausalcheckError(
            f"along has width {along_width}, but {site} has width {width}. "
            "Give a vector of the site's width."
        )


def _check_width(width: int, expected: int, name: str) -> None:
    if width != expected:
        raise CausalcheckError(
            f"{name} has width {width}, but the model's width is {expected}. "
            "Use a feature made for this model."
        )


def _check_layer(network: Network, layer: int, user: str) -> None:
    depth = network.depth
    if not 0 <= layer < depth:
        raise CausalcheckError(
            f"{user} would need layer {layer}, but the model has {depth} layers. "
            f"Choose one from 0 to {depth - 1}."
        )
