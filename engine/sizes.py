"""The sizes of what the bundled studies and the starters download, for a plan made offline."""

from dataclasses import dataclass

FP32, BF16 = 4, 2
GB = 10**9
LEAST_SHOWN = GB // 100


@dataclass(frozen=True)
class Dimensions:
    """A language model's, as in its config.json."""

    layers: int
    width: int
    neurons: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    is_gated: bool = True
    """Whether its MLP has three matrices, and not two."""
    is_tied: bool = True

    @property
    def layer_weights(self) -> int:
        """Of all its layers together. Norms and biases are too few to count."""
        attention = 2 * (self.heads + self.key_heads) * self.head_size
        return self.layers * self.width * (attention + (2 + self.is_gated) * self.neurons)

    @property
    def output_weights(self) -> int:
        return self.vocabulary * self.width

    @property
    def weights(self) -> int:
        return self.layer_weights + self.output_weights * (1 if self.is_tied else 2)

    @property
    def cached_values(self) -> int:
        """The keys and values that one token leaves."""
        return 2 * self.layers * self.key_heads * self.head_size


@dataclass(frozen=True)
class Size:
    bytes: int
    is_estimate: bool = False

    def __str__(self) -> str:
        return "about " * (self.is_estimate and self.bytes >= LEAST_SHOWN) + gigabytes(self.bytes)


def gigabytes(count: float) -> str:
    if count < LEAST_SHOWN:
        return "under 0.01 GB"
    return f"{count / GB:,.{2 if count < GB else 1 if count < 100 * GB else 0}f} GB"


GEMMA2 = Dimensions(26, 2304, 9216, 8, 4, 256, 256_000)
GEMMA3 = Dimensions(34, 2560, 10240, 8, 4, 256, 262_208)
GEMMA3_VISION_WEIGHTS = 420_000_000
GEMMA_SCOPE_FEATURES = 16_384


def _estimate(count: int) -> Size:
    return Size(count, is_estimate=True)


def _dictionary(model: Dimensions) -> Size:
    """An encoder and a decoder in fp32."""
    return _estimate(2 * model.width * GEMMA_SCOPE_FEATURES * FP32)


MODELS = {
    # These three are the sums of the files that the hub lists.
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        Dimensions(30, 576, 1536, 9, 3, 64, 49_152),
        Size(272_437_573),
    ),
    "HuggingFaceTB/SmolLM2-360M-Instruct": (
        Dimensions(32, 960, 2560, 15, 5, 64, 49_152),
        Size(727_051_918),
    ),
    "openai-community/gpt2": (
        Dimensions(12, 768, 3072, 12, 12, 64, 50_257, is_gated=False),
        Size(550_959_861),
    ),
    "google/gemma-2-2b": (GEMMA2, _estimate(GEMMA2.weights * FP32)),
    "google/gemma-2-2b-it": (GEMMA2, _estimate(GEMMA2.weights * BF16)),
    "google/gemma-3-4b-it": (GEMMA3, _estimate((GEMMA3.weights + GEMMA3_VISION_WEIGHTS) * BF16)),
}
FILE_SIZES = [
    # A repository, a pattern for its files, and the size of each.
    ("google/gemma-scope-2b-pt-res", "*width_16k*", _dictionary(GEMMA2)),
    ("google/gemma-scope-2b-pt-transcoders", "*width_16k*", _dictionary(GEMMA2)),
    ("google/gemma-scope-2-4b-it", "resid_post*width_16k*", _dictionary(GEMMA3)),
    # XLM-RoBERTa large and the regression's layers.
    ("Unbabel/wmt22-comet-da", "*.ckpt", _estimate(580_000_000 * FP32)),
    ("Unbabel/wmt22-comet-da", "*.yaml", _estimate(1000)),
    ("google/wmt24pp", "*", _estimate(1_600_000)),
    ("unimelb-nlp/wikiann", "*", _estimate(1_000_000)),
    # A guess: some 50,000 news articles a language, compressed.
    ("csebuetnlp/xlsum", "*", _estimate(70_000_000)),
]
LID_176 = _estimate(131_000_000)
