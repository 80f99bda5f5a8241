"""How a job's memory is shared out: to logits, a step's working tensors, and keys and values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from causalcheck.engine.features.direction import ReadPoint
from causalcheck.engine.model.network import Network
from causalcheck.engine.padding import ROW_MULTIPLE

Reads = Mapping[int, Sequence[ReadPoint]]
"""The layers whose outputs are wanted, each with the points inside it that will be read."""

LOGIT_BYTES = 28
"""Held for each logit at the worst, which is a KL divergence: seven copies in fp32."""
SHARE = 8
"""Logits get at most one part in this many, and so does a step of decoding."""


@dataclass(frozen=True)
class Room:
    slots: int
    """Tokens whose keys and values can be kept."""
    step_tokens: int
    """The most that can be fed at once."""


def logit_rows(network: Network, budget: int) -> int:
    """Tokens whose logits are held at once."""
    fitting = budget // SHARE // (network.vocabulary * LOGIT_BYTES)
    multiple = network.hardware.row_block if fitting > network.hardware.row_block else ROW_MULTIPLE
    return min(network.hardware.logit_rows, max(multiple, fitting - fitting % multiple))


def room_in(budget: int, network: Network, reads: Reads, is_decoding: bool) -> Room:
    logit_bytes = logit_rows(network, budget) * network.vocabulary * LOGIT_BYTES
    left = budget - min(logit_bytes, budget // SHARE)
    slot, token = network.slot_bytes * (max(reads) + 1), _working_bytes(network, reads)
    if not is_decoding:  # no key outlives its step
        return Room(left // (slot + token), left // (slot + token))
    step_tokens = min(2 * network.hardware.step_tokens, budget // SHARE // token)
    return Room((left - step_tokens * token) // slot, step_tokens)


def _working_bytes(network: Network, reads: Reads) -> int:
    """For each token of a step: inside one layer, in an edit, and in the outputs that are held."""
    widths, size = network.widths, network.hardware.dtype.itemsize
    inside = max(3 * widths["neuron"], 8 * widths["head"]) * size + 8 * network.width * 4
    by_point = {str(kind): width for kind, width in widths.items()}
    # An edited layer's output holds its tokens twice, and the MLP's input is always kept.
    held = sum(
        3 * network.width + sum(by_point.get(point, 0) for point in points)
        for points in reads.values()
    )
    return inside + held * size
