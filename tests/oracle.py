"""The oracle: plain `generate` at batch 1, with eager attention and a hook for each layer.

It shares no code with the engine. SAE features go through sae-lens's full encoder and decoder.
Patches and ablations are described to it by `Change`, and run on whole sequences with no cache.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
import transformers

from causalcheck.engine import Add, Scale, Set
from causalcheck.engine.model.edits import Ablate, Patch, Project, Steer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Change:
    """A patch or an ablation as plain data, from which the engine's edit is made too."""

    sites: list
    at: object
    source: list | None = None
    mean_of: list | None = None
    along: object = None
    direct: bool = False

    def prompts(self, number):
        return [self.source[number % len(self.source)]] if self.source else self.mean_of or []

    @property
    def edit(self):
        if self.source:
            return Patch(self.sites, self.source, self.at, self.along, self.direct)
        return Ablate(self.sites, self.mean_of, self.at, self.along, self.direct)


def edits(arm):
    return [each.edit if isinstance(each, Change | Push) else each for each in arm]


class Oracle:
    def __init__(self, folder, dtype=torch.float32):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", use_kernels=False
        ).to(DEVICE)
        self.saes = {}
        """The sae-lens SAE and index behind each SAE feature."""
        decoder = self.model.get_decoder()
        self.layers = decoder.h if hasattr(decoder, "h") else decoder.layers

    def ids(self, prompt, chat=False):
        if chat:
            message = [{"role": "user", "content": prompt}]
            return self.tokenizer.apply_chat_template(message, add_generation_prompt=True)[
                "input_ids"
            ]
        return self.tokenizer(prompt)["input_ids"]

    def generate(self, prompt, arm, max_new_tokens, repetition_penalty=1.0, chat=False, cache=True):
        ids = self.ids(prompt, chat)
        with self.hooked(arm, ids, cache):
            output = self.model.generate(
                torch.tensor([ids], device=DEVICE),
                attention_mask=torch.ones(1, len(ids), dtype=torch.long, device=DEVICE),
                do_sample=False,
                max_new_tokens=max_new_tokens,
                repetition_penalty=repetition_penalty,
                use_cache=cache,
            )
        return tuple(output[0, len(ids) :].tolist())

    @torch.no_grad()
    def score(self, prompt, continuation, arm):
        ids, whole = self.ids(prompt), self.ids(prompt + continuation)
        with self.hooked(arm, ids, cache=False):
            logits = self.model(torch.tensor([whole], device=DEVICE)).logits[0].cpu()
        return logits.log_softmax(-1)[range(len(ids) - 1, len(whole) - 1), whole[len(ids) :]]

    @torch.no_grad()
    def residual(self, prompt, layer):
        seen = []
        module = self.layers[layer]
        with module.register_forward_hook(lambda _, __, output: seen.append(output[0])):
            self.model(torch.tensor([self.ids(prompt)], device=DEVICE))
        return seen[0].cpu()

    @contextmanager
    def hooked(self, arm, ids, cache):
        edits = [] if arm is None else arm if isinstance(arm, list) else [arm]
        with ExitStack() as stack:
            for index, layer in enumerate(self.layers):
                if here := [edit for edit in edits if edit.feature.layer == index]:
                    stack.enter_context(layer.register_forward_hook(self._hook(here, ids, cache)))
            yield

    def _hook(self, edits, ids, cache):
        seen = 0

        def hook(module, inputs, output):
            nonlocal seen
            hidden = output[0].float().cpu()
            position = torch.arange(len(hidden)) + seen
            seen += len(hidden) if cache else 0
            applies = {
                "last_prompt_token": position == len(ids) - 1,
                "every_step": position >= len(ids) - 1,
                "all_positions": position >= (ids[0] == self.tokenizer.bos_token_id),
            }
            moves = [self._move(edit, hidden) * applies[edit.at][:, None] for edit in edits]
            return (hidden + sum(moves))[None].to(output)

        return hook

    def _move(self, edit, hidden):
        def target(old):
            return {Scale: old * edit.value, Set: old * 0 + edit.value, Add: old + edit.value}[
                type(edit)
            ]

        feature = edit.feature
        if feature not in self.saes:
            old = hidden @ feature.read + feature.bias
            old = torch.relu(old) if feature.gated else old
            return torch.outer(target(old) - old, feature.write)
        sae, index = self.saes[feature]
        error = hidden - sae.decode(sae.encode(hidden))
        activations = sae.encode(hidden)
        activations[:, index] = target(activations[:, index])
        return sae.decode(activations) + error - hidden


@dataclass
class Push:
    """A steering vector or, with no strength, a projection, as plain data."""

    vectors: dict
    """By layer."""
    at: object
    strength: float | None = None

    @property
    def edit(self):
        if self.strength is None:
            return Project(self.vectors, at=self.at)
        return Steer(self.vectors, strength=self.strength, at=self.at)

    def apply(self, values, layer, ids, bos):
        named = {
            "last_prompt_token": [len(ids) - 1],
            "every_step": range(len(ids) - 1, len(values)),
            "all_positions": range(ids[0] == bos, len(values)),
        }
        is_named = isinstance(self.at, str)
        vector = self.vectors[layer].to(values)
        for position in named[self.at] if is_named else {index % len(ids) for index in self.at}:
            if self.strength is None:
                values[position] -= values[position] @ vector / (vector @ vector) * vector
            else:
                values[position] += self.strength * vector


class SiteOracle(Oracle):
    """Arms are lists of `Change`, `Push` and feature edits. `number` is the prompt's."""

    def __init__(self, folder, dtype=torch.float32):
        super().__init__(folder, dtype)
        if dtype == torch.float64:  # eager attention would round its scores to fp32
            self.model.set_attn_implementation("sdpa")
        self._clean = {}

    @torch.no_grad()
    def log_probabilities(self, prompt, rest, arm, number=0):
        """Of every token, after the prompt and after each of the token ids in `rest`."""
        ids = self.ids(prompt)
        whole = [*ids, *rest]
        direct = any(getattr(each, "direct", False) for each in arm)
        changes = [each for each in arm if isinstance(each, Change)]
        # Clean runs come first, since they must not meet this run's hooks.
        clean = self.clean(whole) if direct else None
        runs = [[self.clean(self.ids(text)) for text in each.prompts(number)] for each in changes]

        def hook(layer, kind, values):
            if direct and kind == "head":
                values = clean[layer, kind]
            values = values.clone()
            for change, others in zip(changes, runs, strict=True):
                for site in change.sites:
                    if (site.layer, site.kind) == (layer, kind):
                        self._change(values, change, site, ids, others)
            here = [
                edit
                for edit in arm
                if not isinstance(edit, Change | Push)
                and (edit.feature.layer, getattr(edit.feature, "point", "residual"))
                == (layer, kind)
            ]
            values = self._hook(here, ids, False)(None, None, values[None])[0] if here else values
            for push in (each for each in arm if isinstance(each, Push)):
                if kind == "residual" and layer in push.vectors:
                    push.apply(values, layer, ids, self.tokenizer.bos_token_id)
            return values

        return self._forward(whole, hook, len(rest) + 1).log_softmax(-1)

    def difference(self, prompt, right, wrong, arm, number=0):
        def total(answer):
            rest = self.ids(prompt + answer)[len(self.ids(prompt)) :]
            return self.log_probabilities(prompt, rest[:-1], arm, number)[
                range(len(rest)), rest
            ].sum()

        return float(total(right) - total(wrong))

    def greedy(self, prompt, arm, count, number=0):
        tokens, ends = [], torch.tensor(self.model.generation_config.eos_token_id).flatten()
        while len(tokens) < count and not (tokens and tokens[-1] in ends):
            tokens.append(int(self.log_probabilities(prompt, tokens, arm, number)[-1].argmax()))
        return tuple(tokens)

    @torch.no_grad()
    def clean(self, ids):
        """By layer and kind of site, [tokens, width]."""
        if tuple(ids) not in self._clean:
            seen = {}
            self._forward(
                ids, lambda layer, kind, values: seen.setdefault((layer, kind), values), 1
            )
            self._clean[tuple(ids)] = seen
        return self._clean[tuple(ids)]

    def _change(self, values, change, site, ids, runs):
        width = values.shape[1]
        if site.index is not None:
            heads = self.model.config.get_text_config().num_attention_heads
            width = width // heads if site.kind == "head" else 1
        columns = slice((site.index or 0) * width, ((site.index or 0) + 1) * width)
        others = [run[site.layer, site.kind][:, columns] for run in runs]
        length = len(ids)
        if change.at == "all_positions":
            end = length if change.source else len(values)
            positions = range(ids[0] == self.tokenizer.bos_token_id, end)
        elif isinstance(change.at, str):
            positions = range(length - 1, len(values) if change.at == "every_step" else length)
        else:
            positions = [index % length for index in change.at]
        alike = all(len(other) == length for other in others)
        for position in positions:
            if not others:
                target = 0
            elif change.at != "all_positions":
                target = sum(other[min(position - length, -1)] for other in others) / len(others)
            elif position == 0 or (alike and position < length):
                target = sum(other[position] for other in others) / len(others)
            else:
                target = torch.cat([other[1:] for other in others]).mean(0)
            if change.along is not None:
                unit = (change.along / change.along.norm()).to(values)
                old = values[position, columns]
                target = old + (target - old) @ unit * unit
            values[position, columns] = target

    def _forward(self, ids, hook, last):
        """The logits at the `last` positions. `hook` maps a layer, kind and values to new ones."""

        def before(layer, kind):
            return lambda _, inputs: hook(layer, kind, inputs[0][0])[None]

        def after(layer, kind):
            def on_output(_, inputs, output):
                if isinstance(output, tuple):
                    return hook(layer, kind, output[0][0])[None], *output[1:]
                return hook(layer, kind, output[0])[None]

            return on_output

        def child(module, *names):
            return next(getattr(module, name) for name in names if hasattr(module, name))

        with ExitStack() as stack:
            for index, layer in enumerate(self.layers):
                attention, mlp = child(layer, "self_attn", "attn", "attention"), layer.mlp
                inputs = {
                    "head": child(attention, "o_proj", "c_proj", "dense"),
                    "neuron": child(mlp, "down_proj", "c_proj", "dense_4h_to_h"),
                }
                if hasattr(layer, "post_feedforward_layernorm"):
                    attention, mlp = (
                        layer.post_attention_layernorm,
                        layer.post_feedforward_layernorm,
                    )
                for kind, module in inputs.items():
                    stack.enter_context(module.register_forward_pre_hook(before(index, kind)))
                for kind, module in {"attention": attention, "mlp": mlp, "residual": layer}.items():
                    stack.enter_context(module.register_forward_hook(after(index, kind)))
            tokens = torch.tensor([ids], device=DEVICE)
            return self.model(tokens, use_cache=False, logits_to_keep=last).logits[0].cpu()


def attention_by_token(query, cache, slots, positions, scale, cap, window):
    """Each query, [heads, width], over the slots of its own sequence, in double precision."""
    output = torch.zeros_like(query)
    for token, position in enumerate(map(int, positions)):
        seen = slots[token, max(0, position + 1 - (window or position + 1)) : position + 1]
        group = query.shape[1] // cache.shape[2]
        keys, values = cache[seen.long()].double().repeat_interleave(group, 2).unbind(1)
        scores = torch.einsum("hw,khw->hk", query[token].double(), keys) * scale
        scores = scores if cap is None else (scores / cap).tanh() * cap
        output[token] = torch.einsum("hk,khw->hw", scores.softmax(-1), values)
    return output
