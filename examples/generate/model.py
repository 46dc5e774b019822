"""Continues a text, token by token, with distilbert/distilgpt2 (Apache 2.0).

Each stream has its own key-value cache, so nothing is padded or masked. The matrix products, which take
most of the time, are done once for all the streams of a step. Only attention is done for each.
"""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoTokenizer, GPT2LMHeadModel

import unbatch

CHECKPOINT = "distilbert/distilgpt2"


@dataclass
class Stream:
    unread: list[int]  # tokens that the network has yet to see
    cache: torch.Tensor  # [layer, key or value, head, position, width]
    prompt_tokens: int
    max_tokens: int
    temperature: float
    random: torch.Generator
    position: int = 0
    generated: list[int] = field(default_factory=list)
    sent_chars: int = 0


@unbatch.model(
    inputs={"prompt": "str"},
    outputs={"text": "str", "finish_reason": "str", "prompt_tokens": "int64", "completion_tokens": "int64"},
    example={"prompt": "The sea was calm, and"},
)
class Generate:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
        self.network = GPT2LMHeadModel.from_pretrained(CHECKPOINT).eval().requires_grad_(False)
        self.config = self.network.config

    def start(
        self, prompt: str, *, max_tokens: int = 32, temperature: float = 0.0, seed: int | None = None
    ) -> Stream:
        config = self.config
        *earlier, last = self.tokenizer.encode(prompt) or [config.bos_token_id]
        length = len(earlier) + 1 + max_tokens
        if max_tokens < 1:
            raise unbatch.InvalidArgument("max_tokens must be 1 or more.")
        if length > config.n_positions:
            raise unbatch.InvalidArgument(
                f"The prompt and max_tokens make {length} tokens, but the limit is {config.n_positions}."
            )
        if not (temperature == 0 or 0.01 <= temperature <= 100):
            raise unbatch.InvalidArgument("temperature must be 0, or from 0.01 to 100.")
        random = torch.Generator()
        random.seed() if seed is None else random.manual_seed(seed % 2**64)
        cache = torch.empty(config.n_layer, 2, config.n_head, length, config.n_embd // config.n_head)
        stream = Stream(earlier, cache, len(earlier) + 1, max_tokens, temperature, random)
        if earlier:
            self.read([stream])
        stream.unread = [last]
        return stream

    def step(self, streams: list[Stream]) -> tuple[dict[str, list], list[Stream | None]]:
        texts, reasons = [], []
        for stream, logits in zip(streams, self.network.lm_head(self.read(streams)), strict=True):
            if stream.temperature:
                chances = (logits / stream.temperature).softmax(0)
                token = int(torch.multinomial(chances, 1, generator=stream.random))
            else:
                token = int(logits.argmax())
            stream.unread = [token]
            stream.generated.append(token)
            is_full = len(stream.generated) == stream.max_tokens
            reasons.append("stop" if token == self.config.eos_token_id else "length" if is_full else "")
            text = self.tokenizer.decode(stream.generated, skip_special_tokens=True)
            if not reasons[-1]:
                text = text.rstrip("\N{REPLACEMENT CHARACTER}")  # the next token may complete a character
            texts.append(text[stream.sent_chars :])
            stream.sent_chars = len(text)
        outputs = {
            "text": texts,
            "finish_reason": reasons,
            "prompt_tokens": [stream.prompt_tokens for stream in streams],
            "completion_tokens": [len(stream.generated) for stream in streams],
        }
        return outputs, [None if reason else stream for stream, reason in zip(streams, reasons, strict=True)]

    def read(self, streams: list[Stream]) -> torch.Tensor:
        """Runs the unread tokens of all the streams, end to end, and gives their last hidden states."""
        gpt = self.network.transformer
        tokens = [token for stream in streams for token in stream.unread]
        positions = [stream.position + at for stream in streams for at in range(len(stream.unread))]
        spans = list(pairwise(accumulate((len(stream.unread) for stream in streams), initial=0)))
        hidden = gpt.wte(torch.tensor(tokens)) + gpt.wpe(torch.tensor(positions))
        for layer, block in enumerate(gpt.h):
            projected = block.attn.c_attn(block.ln_1(hidden)).view(len(tokens), 3, self.config.n_head, -1)
            attended = [
                attend(projected[start:end], stream.cache[layer], stream.position)
                for stream, (start, end) in zip(streams, spans, strict=True)
            ]
            hidden = hidden + block.attn.c_proj(torch.cat(attended))
            hidden = hidden + block.mlp(block.ln_2(hidden))
        for stream in streams:
            stream.position += len(stream.unread)
        return gpt.ln_f(hidden)


def attend(projected: torch.Tensor, cache: torch.Tensor, position: int) -> torch.Tensor:
    """One stream's attention in one layer, for a whole prompt or else for one more token."""
    by_head, end = projected.permute(1, 2, 0, 3), position + len(projected)
    cache[:, :, position:end] = by_head[1:]
    keys, values = cache[:, :, :end]
    attended = scaled_dot_product_attention(by_head[0], keys, values, is_causal=position == 0)
    return attended.transpose(0, 1).flatten(1)
