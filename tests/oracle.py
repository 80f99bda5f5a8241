"""The oracle: plain `generate` at batch 1, with eager attention and a hook for each layer.

It shares no code with the engine. SAE features go through sae-lens's full encoder and decoder.
"""

from contextlib import ExitStack, contextmanager

import torch
import transformers

from causalcheck.engine import Add, Scale, Set

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Oracle:
    def __init__(self, folder, dtype=torch.float32):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, attn_implementation="eager", use_kernels=False
        ).to(DEVICE)
        self.saes = {}
        """The sae-lens SAE and index behind each SAE feature."""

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
        module = self.model.get_decoder().layers[layer]
        with module.register_forward_hook(lambda _, __, output: seen.append(output[0])):
            self.model(torch.tensor([self.ids(prompt)], device=DEVICE))
        return seen[0].cpu()

    @contextmanager
    def hooked(self, arm, ids, cache):
        edits = [] if arm is None else arm if isinstance(arm, list) else [arm]
        with ExitStack() as stack:
            for index, layer in enumerate(self.model.get_decoder().layers):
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
