"""Reading earlier tokens back from the cache, to expand them."""

import torch
from torch import Tensor

from ._parts import LATENT, ROPE

_SCALE_GROUP = 128
_SCALES_END = LATENT + 4 * LATENT // _SCALE_GROUP


def gather(cache: Tensor, slots: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor]:
    """The latents and rope parts at `slots`, in bf16."""
    page_size = cache.shape[1]
    stored = cache if cache.dtype is torch.bfloat16 else cache.view(torch.uint8)
    rows = stored[slots // page_size, slots % page_size].flatten(1)
    if rows.shape[1] != LATENT + ROPE:  # DeepSeek V3.2's layout
        groups = rows[:, :LATENT].view(torch.float8_e4m3fn).unflatten(1, (-1, _SCALE_GROUP))
        scales = rows[:, LATENT:_SCALES_END].view(torch.float32)
        return (groups.float() * scales[..., None]).flatten(1).bfloat16(), rows[:, _SCALES_END:].view(torch.bfloat16)
    if scale is not None:
        rows = (rows.view(torch.float8_e4m3fn).float() * scale.reshape(())).bfloat16()
    return rows[:, :LATENT], rows[:, LATENT:]
