"""SmolVLM2, a small vision-language model, straight from its weights. It answers yes or no about a picture.

The work has three stages, so that a caller can keep what does not depend on the question: `see` turns pictures into
tokens, `read` turns those into an attention cache, and `ask` runs only the question's own tokens. A test holds the
result equal to transformers.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from openvmr.formats.text import read_json

_OPENING = "<|im_start|>User:<fake_token_around_image><global-img>"
_CLOSING = "<fake_token_around_image>"
_TURN = "<end_of_utterance>\nAssistant:"
_ANSWERS = (" Yes", " No")
_VISION, _TEXT = "model.vision_model.", "model.text_model."


class SmolVlm:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from tokenizers import Tokenizer

        config = read_json(folder / "config.json")
        self._vision, self._text, self._shrink = config["vision_config"], config["text_config"], config["scale_factor"]
        self.frame_size: int = self._vision["image_size"]
        self._device, self._dtype = device, dtype
        self._file = safe_open(folder / "model.safetensors", "pt")
        self._weights: dict[str, Tensor] = {}
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._opening, self._closing, self._turn = map(self.tokenize, (_OPENING, _CLOSING, _TURN))
        self._tokenizer.encode_special_tokens = True  # From here on, a user's "<image>" is only text.

    def tokenize(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    @torch.no_grad()
    def see(self, pictures: Tensor) -> Tensor:
        """(N, S, S, 3) uint8 RGB to (N, 64, D) tokens."""
        kernel, bias = (self._weight(f"{_VISION}embeddings.patch_embedding.{part}") for part in ("weight", "bias"))
        pixels = (pictures.to(self._device) / 127.5 - 1).to(self._dtype).permute(0, 3, 1, 2)
        x = F.conv2d(pixels, kernel, bias, stride=kernel.shape[-1]).flatten(2).mT
        x = x + self._weight(_VISION + "embeddings.position_embedding.weight")
        for layer in range(self._vision.get("num_hidden_layers", 12)):
            name = f"{_VISION}encoder.layers.{layer}."
            context = self._layer_norm(x, name + "layer_norm1")
            heads = [self._heads(self._linear(context, f"{name}self_attn.{part}_proj")) for part in "qkv"]
            attended = _attend(*heads).transpose(1, 2).flatten(2)
            x = x + self._linear(attended, name + "self_attn.out_proj")
            hidden = F.gelu(self._linear(self._layer_norm(x, name + "layer_norm2"), name + "mlp.fc1"))
            x = x + self._linear(hidden, name + "mlp.fc2")
        side = self.frame_size // kernel.shape[-1] // self._shrink
        x = self._layer_norm(x, _VISION + "post_layernorm").reshape(len(x), side, self._shrink, side, -1)
        return self._linear(x.transpose(2, 3).flatten(3).flatten(1, 2), "model.connector.modality_projection.proj")

    @torch.no_grad()
    def read(self, tokens: Tensor) -> Tensor:
        """(N, 64, D) tokens to the (N, layers, 2, heads, L, 64) keys and values of the prompt up to the question."""
        ends = [self._embed(ids).expand(len(tokens), -1, -1) for ids in (self._opening, self._closing)]
        x = torch.cat([ends[0], tokens.to(ends[0]), ends[1]], 1)
        return self._decode(x, [x.shape[1]], None)[1]

    @torch.no_grad()
    def ask(self, seen: Tensor, questions: Sequence[str]) -> Tensor:
        """The (N, Q) logits of yes against no, for each picture that was `read` and each question on its own."""
        ids = [self.tokenize(question) + self._turn for question in questions]
        x = self._embed([token for own in ids for token in own]).expand(len(seen), -1, -1)
        return self._decode(x, [len(own) for own in ids], seen)[0].float() @ self._yes_against_no

    def _decode(self, x: Tensor, lengths: list[int], seen: Tensor | None) -> tuple[Tensor, Tensor]:
        """Runs of `lengths` tokens, of which each follows what was `seen` and knows nothing of the others.

        Returns the last state of each run, and all the new keys and values.
        """
        before = 0 if seen is None else seen.shape[-2]
        run = torch.repeat_interleave(torch.tensor(lengths, device=self._device))
        mask = F.pad((run[:, None] == run).tril(), (before, 0), value=True)
        steps = torch.arange(0, self._text["head_dim"], 2, device=self._device) / self._text["head_dim"]
        angles = (mask.sum(1, keepdim=True) - 1) * self._text["rope_theta"] ** -steps
        cos, sin = angles.cos().repeat(1, 2).to(x), torch.cat([-angles.sin(), angles.sin()], 1).to(x)
        cache = []
        for layer in range(self._text["num_hidden_layers"]):
            name = f"{_TEXT}layers.{layer}."
            context = self._rms_norm(x, name + "input_layernorm")
            query, key, value = (self._heads(self._linear(context, f"{name}self_attn.{part}_proj")) for part in "qkv")
            query, key = (part * cos + part.roll(len(steps), -1) * sin for part in (query, key))
            cache.append(torch.stack([key, value], 1))
            key, value = (cache[-1] if seen is None else torch.cat([seen[:, layer], cache[-1]], -2)).unbind(1)
            attended = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
            x = x + self._linear(attended.transpose(1, 2).flatten(2), name + "self_attn.o_proj")
            context = self._rms_norm(x, name + "post_attention_layernorm")
            hidden = F.silu(self._linear(context, name + "mlp.gate_proj")) * self._linear(context, name + "mlp.up_proj")
            x = x + self._linear(hidden, name + "mlp.down_proj")
        last = torch.tensor(lengths, device=self._device).cumsum(0) - 1
        return self._rms_norm(x[:, last], _TEXT + "norm"), torch.stack(cache, 1)

    @cached_property
    def _yes_against_no(self) -> Tensor:
        yes, no = self._file.get_tensor("lm_head.weight")[[self.tokenize(answer)[0] for answer in _ANSWERS]]
        return (yes - no).to(self._device, torch.float32)

    def _embed(self, ids: list[int]) -> Tensor:
        """The vocabulary stays on disk but for the rows in use."""
        return self._file.get_tensor(_TEXT + "embed_tokens.weight")[ids].to(self._device, self._dtype)

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (-1, self._text["head_dim"])).transpose(1, 2)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        bias = self._weight(name + ".bias") if name.startswith(_VISION) else None
        return F.linear(x, self._weight(name + ".weight"), bias)

    def _layer_norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self._weight(name + ".weight"), self._weight(name + ".bias"), 1e-6)

    def _rms_norm(self, x: Tensor, name: str) -> Tensor:
        return F.rms_norm(x.float(), x.shape[-1:], eps=self._text["rms_norm_eps"]).to(x) * self._weight(
            name + ".weight"
        )

    def _weight(self, name: str) -> Tensor:
        if name not in self._weights:
            self._weights[name] = self._file.get_tensor(name).to(self._device, self._dtype)
        return self._weights[name]


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """In bfloat16 on a CPU, one head at a time stays in the cache and is twice as fast as the fused form."""
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value)
    heads = zip(*(part.flatten(0, 1) for part in (query * query.shape[-1] ** -0.5, key, value)), strict=True)
    return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads]).view_as(query)
