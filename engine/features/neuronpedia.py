"""From a Neuronpedia id to the SAE that sae-lens lists for it. Neuronpedia is never contacted."""

from difflib import get_close_matches
from functools import cache

from causalcheck.engine.errors import CausalcheckError
from causalcheck.engine.features.source import SaeSource


@cache  # the directory lists thousands, and a run asks for each setting
def neuronpedia_source(dictionary: str) -> SaeSource:
    """`dictionary` is the id less the feature's index, as in gemma-2-2b/10-gemmascope-res-16k."""
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    known = {
        name: SaeSource(release, sae_id)
        for release, listed in get_pretrained_saes_directory().items()
        for sae_id, name in listed.neuronpedia_id.items()
        if name
    }
    if dictionary not in known:
        guesses = " or ".join(get_close_matches(dictionary, known, n=2))
        raise CausalcheckError(
            f"sae-lens lists no SAE for Neuronpedia's '{dictionary}'. "
            + (f"Did you mean {guesses}? " if guesses else "")
            + "Otherwise give its files as feature.sae."
        )
    return known[dictionary]
