"""Absorbed decoding for DeepSeek V3 models of Hugging Face transformers.

The stock attention expands every cached latent into keys and values for all heads on each step. Here the expansion is
folded into the query and the output instead, and Ridgeline attends over the latents themselves.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import torch
import transformers
from packaging.specifiers import SpecifierSet
from torch import Tensor, nn

from ._errors import InputError
from ._mla import mla_decode

_VERSIONS = ">=5.17,<6"
if not SpecifierSet(_VERSIONS).contains(transformers.__version__, prereleases=True):
    raise ImportError(f"transformers is {transformers.__version__}; ridgeline.hf needs 'transformers{_VERSIONS}'.")

from transformers.cache_utils import Cache, DynamicCache, DynamicLayer
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek

__all__ = ["absorb"]

Model = TypeVar("Model", bound=nn.Module)

# Past about 170 new tokens a request, expanding the cache takes fewer FLOPs than absorbing.
_MAX_ABSORBED_TOKENS = 128
_SPARE_TOKENS = 256


def absorb(model: Model) -> Model:
    """Switch a `DeepseekV3ForCausalLM` to absorbed decoding with Ridgeline, in place, and return it.

    Prompts, and steps of over 128 tokens, still take the model's own attention.

    Raises:
        InputError: The model is of another kind. Its calls raise this for a cache other than a plain `DynamicCache`,
            and for a decode step that is not in bf16 or fp16, has a 4D mask, or records gradients.
    """
    decoders = [module for module in model.modules() if isinstance(module, deepseek.DeepseekV3Model)]
    if not decoders:
        raise InputError(f"model is a {type(model).__name__}; it must be a DeepseekV3ForCausalLM of transformers.")
    for decoder in decoders:
        if _begin_step in decoder._forward_pre_hooks.values():
            continue
        decoder.register_forward_pre_hook(_begin_step, with_kwargs=True)
        for module in decoder.modules():
            if isinstance(module, deepseek.DeepseekV3Attention):
                module.forward = partial(_forward, module, module.forward)  # type: ignore[method-assign, assignment]
    return model


class _LatentLayer(DynamicLayer):
    """Keeps each token's latent and rope side by side, with room to grow. `keys` and `values` are views of that."""

    keys: Tensor | None
    values: Tensor | None

    def __init__(self, layer: DynamicLayer) -> None:
        self.__dict__.update(layer.__dict__)
        self.tokens = torch.empty(0)  # [batch, 1, capacity, latent + rope]

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: object, **kwargs: object
    ) -> tuple[Tensor, Tensor]:
        if self.keys is None or self.values is None or self.keys.numel() == 0:
            return super().update(key_states, value_states)
        batch, _, past, latent = self.keys.shape
        length = past + key_states.shape[2]
        # Beam search and other inherited methods replace the views with tensors of their own.
        if self.keys.data_ptr() != self.tokens.data_ptr() or batch != len(self.tokens) or length > self.tokens.shape[2]:
            self.tokens = self.keys.new_empty(batch, 1, length + _SPARE_TOKENS, latent + self.values.shape[3])
            self.tokens[:, :, :past, :latent] = self.keys
            self.tokens[:, :, :past, latent:] = self.values
        self.tokens[:, :, past:length, :latent] = key_states
        self.tokens[:, :, past:length, latent:] = value_states
        self.keys, self.values = self.tokens[:, :, :length, :latent], self.tokens[:, :, :length, latent:]
        return self.keys, self.values


class _Step:
    """The cache and page table of a step's layers. Pages of one token let it leave out padding wherever that lies."""

    def __init__(self, layers: list[_LatentLayer], visible: Tensor) -> None:
        self.layers = layers
        self._positions = torch.argsort(~visible, dim=1, stable=True).int()
        self._lengths = visible.sum(1, dtype=torch.int32)
        self._tables: dict[tuple[torch.device, int], tuple[Tensor, Tensor]] = {}

    def pages(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The cache, page table and lengths for a layer's tokens."""
        (batch, _, capacity, width), device = tokens.shape, tokens.device
        if (device, capacity) not in self._tables:
            starts = torch.arange(0, batch * capacity, capacity, dtype=torch.int32, device=device)
            self._tables[device, capacity] = self._positions.to(device) + starts[:, None], self._lengths.to(device)
        return tokens.view(-1, 1, 1, width), *self._tables[device, capacity]


def _check_cache(cache: Cache) -> None:
    plain = all(type(layer) in (DynamicLayer, _LatentLayer) for layer in cache.layers)
    if not isinstance(cache, DynamicCache) or cache.offloading or not plain:
        raise InputError(
            f"The cache is a {type(cache).__name__}; absorbed decoding needs a DynamicCache without offloading "
            "or sliding windows. Leave cache_implementation unset."
        )


def _visible_tokens(mask: object, inputs: Tensor, length: int) -> Tensor:
    if mask is None:
        return inputs.new_ones((len(inputs), length), dtype=torch.bool)
    if not isinstance(mask, Tensor) or mask.shape != (len(inputs), length):
        raise InputError(f"attention_mask must be [batch, past and new tokens], here [{len(inputs)}, {length}].")
    return mask.bool()


def _begin_step(
    decoder: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """If this is a decode step, add its `_Step` to the keywords that the decoder hands to each attention."""
    positional = ("input_ids", "attention_mask", "position_ids", "cache", "inputs_embeds")
    given = dict(zip(positional, args, strict=False)) | kwargs
    # Releases of transformers differ in what they call the cache, so it is known by its type.
    cache = next((value for value in given.values() if isinstance(value, Cache)), None)
    inputs = given.get("input_ids")
    inputs = given.get("inputs_embeds") if inputs is None else inputs
    if cache is None or inputs is None:
        return None
    _check_cache(cache)
    past, new = cache.get_seq_length(), inputs.shape[1]
    if past == 0 or new > _MAX_ABSORBED_TOKENS:
        return None
    if torch.is_grad_enabled():
        raise InputError("Absorbed decoding has no backward pass. Call the model under torch.no_grad().")
    visible = _visible_tokens(given.get("attention_mask"), inputs, past + new)
    if new > 1 and not visible[:, past:].all():
        return None  # The causal mask counts back from the last visible token, so padding here would shift it.
    plain = cast(list[DynamicLayer], cache.layers)
    layers = [layer if isinstance(layer, _LatentLayer) else _LatentLayer(layer) for layer in plain]
    cache.layers[:] = layers
    return args, kwargs | {"ridgeline_step": _Step(layers, visible)}


def _forward(
    attention: deepseek.DeepseekV3Attention,
    stock: Callable[..., object],
    *args: object,
    ridgeline_step: _Step | None = None,
    **kwargs: Any,  # noqa: ANN401
) -> object:
    if ridgeline_step is None:
        return stock(*args, **kwargs)
    q_nope, q_rope, latent, k_rope = _project(attention, kwargs["hidden_states"], kwargs["position_embeddings"])
    layer = ridgeline_step.layers[attention.layer_idx]
    layer.update(latent, k_rope)

    to_keys, to_values = _expansion(attention)
    q_latent = torch.einsum("bthn,hnl->bthl", q_nope, to_keys)
    pages = ridgeline_step.pages(layer.tokens)
    attended = mla_decode(q_latent, *pages, q_rope=q_rope, softmax_scale=attention.scaling, causal=True)
    return attention.o_proj(torch.einsum("bthl,hvl->bthv", attended, to_values).flatten(2)), None


def _project(
    attention: deepseek.DeepseekV3Attention, hidden: Tensor, rotation: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The query's two parts as [batch, tokens, heads, *], and the cache's as [batch, 1, tokens, *]."""
    stages: tuple[Any, ...] = (attention.q_proj, attention.q_a_proj, attention.q_a_layernorm, attention.q_b_proj)
    q = hidden
    for stage in stages:
        q = q if stage is None else stage(q)
    q = q.unflatten(-1, (-1, attention.qk_head_dim))
    q_nope, q_rope = q.tensor_split((attention.qk_nope_head_dim,), dim=-1)
    latent, k_rope = attention.kv_a_proj_with_mqa(hidden).unsqueeze(1).tensor_split((attention.kv_lora_rank,), dim=-1)
    interleaved = attention.config.rope_interleave
    rotate = deepseek.apply_rotary_pos_emb_interleave if interleaved else deepseek.apply_rotary_pos_emb
    q_rope, k_rope = rotate(q_rope.transpose(1, 2), k_rope, *rotation)
    return q_nope, q_rope.transpose(1, 2), attention.kv_a_layernorm(latent), k_rope


def _expansion(attention: deepseek.DeepseekV3Attention) -> tuple[Tensor, ...]:
    """The weights from latents to keys and to values, each [heads, *, latent]."""
    projection = attention.kv_b_proj
    weight = projection.weight
    if type(projection) is not nn.Linear or weight.is_meta or weight.dtype not in (torch.bfloat16, torch.float16):
        raise InputError(
            f"kv_b_proj is a {type(projection).__name__} of {weight.dtype} on {weight.device}; absorbed decoding needs "
            "a plain Linear in bfloat16 or float16 on the GPU. Dequantise it, and merge any adapter."
        )
    per_head = weight.view(attention.num_heads, -1, attention.kv_lora_rank)
    return per_head.tensor_split((attention.qk_nope_head_dim,), dim=1)
