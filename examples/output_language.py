"""Does one direction in SmolLM2 make it write French? The Python API, as in a notebook."""

import torch
from lingua import Language, LanguageDetectorBuilder

from causalcheck.engine import (
    Add,
    Direction,
    Model,
    judge,
    load_study,
    paired_bootstrap,
    random_directions,
    read_parallel,
)

LAYER, DRAWS = 20, 39

model = Model.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
corpus = read_parallel(str(load_study("smol").data.path))
english, french = corpus.texts("en"), corpus.texts("fr")

# The direction comes from the first rows, and is tested on others. No first token is read: its
# state is far larger than any other.
states = [
    torch.cat([tokens[1:] for tokens in model.activations(texts[:24], [LAYER], "all")[LAYER]])
    for texts in (french, english)
]
feature = Direction.between(LAYER, states[0], states[1], name="French")
dose = float(feature.activation(states[0]).mean())  # as strong as it is in French text

# The controls are edits of the same size, along directions in which those states vary too.
controls = random_directions(feature, torch.cat(states), DRAWS)

prompts = [" ".join(sentence.split()[:2]) for sentence in english[24:48]]
arms = [None, *(Add(each, dose) for each in (feature, *controls))]
outputs = model.generate(prompts, arms, max_new_tokens=6, repetition_penalty=1.1)

detector = LanguageDetectorBuilder.from_languages(Language.ENGLISH, Language.FRENCH).build()
baseline, steered, *drawn = (
    [100.0 * (detector.detect_language_of(output.text) == Language.FRENCH) for output in arm]
    for arm in outputs
)
effect = paired_bootstrap(
    baseline, steered, clusters=prompts, alternative="greater", bounds=(0, 100)
)
judgement = judge(effect, smallest_effect=10)
as_far = sum(sum(scores) >= sum(steered) for scores in drawn)

for prompt, before, after in list(zip(prompts, outputs[0], outputs[1], strict=True))[:3]:
    print(f"{prompt!r}: {before.text!r}, and steered {after.text!r}")
print(f"In French: {effect.baseline:.0f}% unedited, {effect.treated:.0f}% steered.")
print(f"{judgement.verdict}: {judgement.reason}")
print(f"{as_far} of {DRAWS} random directions go as far (p = {(1 + as_far) / (1 + DRAWS):.3f}).")
