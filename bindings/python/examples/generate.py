"""A decoding loop for `transformers` that stays on the GPU until each sequence has ended.

    model.generate(prompt, do_sample=True, max_new_tokens=100, custom_generate=on_gpu)

The model is unchanged, and the tokens are those of `generate` from the same seed.
"""

from typing import Any

import torch
import transformers as hf
from torch import Tensor

import kerngraph.torch as kt

# These look only at the scores. The others need the tokens so far, whose number is on the GPU.
SUPPORTED = (
    hf.TemperatureLogitsWarper,
    hf.TopKLogitsWarper,
    hf.TopPLogitsWarper,
    hf.MaxLengthCriteria,
    hf.EosTokenCriteria,
)


class Decoder:
    """One decoding step with fixed shapes, and the tensors that it changes in place."""

    def __init__(self, model: Any, batch: int, processors: Any, config: Any) -> None:
        self.model, self.processors, self.samples = model, processors, config.do_sample
        self.pad = 0 if config._pad_token_tensor is None else int(config._pad_token_tensor)
        ends = [] if config._eos_token_tensor is None else config._eos_token_tensor.tolist()
        self.ends = torch.tensor(ends, dtype=torch.int64, device=model.device)
        self.tokens = torch.zeros(batch, config.max_length, dtype=torch.int64, device=model.device)
        self.mask = torch.ones_like(self.tokens)
        # A sliding-window layer counts its length in Python. With these, the mask sets the window.
        layers = range(model.config.num_hidden_layers)
        self.cache = hf.Cache(layers=[hf.StaticLayer(config.max_length) for _ in layers])

    def step(self, new: Tensor, places: Tensor, length: Tensor, done: Tensor) -> tuple[Tensor, ...]:
        """Feeds the model the new tokens, and appends the next one to each sequence."""
        logits = self.model(
            new, attention_mask=self.mask, position_ids=places, past_key_values=self.cache
        ).logits
        scores = self.processors(self.tokens, logits[:, -1].float())
        if self.samples:
            token = torch.multinomial(scores.softmax(-1), 1)
        else:
            token = scores.argmax(-1, keepdim=True)
        token = token.masked_fill(done, self.pad)
        self.tokens.index_copy_(1, length, token)
        ended = (token == self.ends).any(-1, keepdim=True)
        return token, places[:, -1:] + 1, length + 1, done | ended

    def prefill(self, prompt: Tensor, mask: Tensor | None) -> tuple[Tensor, ...]:
        length = prompt.shape[1]
        self.cache.reset()
        self.tokens[:, :length] = prompt
        self.mask.fill_(1)[:, :length] = 1 if mask is None else mask
        places = (self.mask[:, :length].cumsum(-1) - 1).clamp(min=0)
        done = torch.zeros_like(prompt[:, :1], dtype=torch.bool)
        return self.step(prompt, places, prompt.new_tensor([length]), done)

    def decode(self, prompt: Tensor, mask: Tensor | None) -> Tensor:
        longest = self.tokens.shape[1]
        _, _, length, _ = kt.while_loop(
            lambda token, place, length, done: (length < longest) & ~done.all(),
            self.step,
            self.prefill(prompt, mask),
        )
        return self.tokens[:, : int(length)].clone()


# The latest decoder, so that another call with the same settings is not recorded again.
LATEST: dict[Any, Decoder] = {}


def on_gpu(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **model_kwargs: Any,
) -> Tensor:
    for rule in (*logits_processor, *stopping_criteria):
        if type(rule) not in SUPPORTED:
            raise ValueError(f"this loop cannot apply a {type(rule).__name__}")
    if generation_config.num_beams > 1 or generation_config.return_dict_in_generate:
        raise ValueError("this loop has no beams, and returns only the tokens")
    rules = [(type(rule), vars(rule)) for rule in logits_processor]
    key = model, len(input_ids), repr(vars(generation_config)), repr(rules)
    if key not in LATEST:
        LATEST.clear()
        LATEST[key] = Decoder(model, len(input_ids), logits_processor, generation_config)
    return LATEST[key].decode(input_ids, model_kwargs.get("attention_mask"))


if __name__ == "__main__":
    config = hf.LlamaConfig(
        vocab_size=256, hidden_size=128, intermediate_size=256, num_hidden_layers=4, pad_token_id=0
    )
    llama = hf.LlamaForCausalLM(config).cuda().eval()
    start = torch.tensor([[1, 5, 9]], device="cuda")
    print(llama.generate(start, do_sample=True, max_new_tokens=50, custom_generate=on_gpu).tolist())
