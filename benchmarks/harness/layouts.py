"""DeepSeek's quantised caches in plain PyTorch: values to bytes, and back."""

import torch
from torch import Tensor

_E4M3 = torch.float8_e4m3fn
_E4M3_MAX = 448.0
_E2M1_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Of the layouts whose pages end in their scales, the bytes of a token before those.
_ROW_BYTES = {"v4": 576, "v4.1-page-scales": 512, "v4.1-fp4-page-scales": 256}
# (the columns that have scales, the columns of a scale)
_GROUPS = {"v3.2": (512, 128), "v4": (448, 64), "v4.1": (512, 32), "v4.1-fp4": (512, 16)}


def _encoding(layout: str) -> str:
    return layout.removesuffix("-page-scales").removesuffix("-no-rope")


def _joined(*parts: Tensor) -> Tensor:
    return torch.cat([part.contiguous().view(torch.uint8).flatten(1) for part in parts], dim=1)


def exponent_above(sizes: Tensor) -> Tensor:
    """Of the least powers of two that reach `sizes`. A GPU's log2 of such a power need not be whole."""
    fractions, exponents = torch.frexp(sizes.float())
    return (exponents - (fractions == 0.5).int()).float()


def encode(values: Tensor, layout: str, any_scale: bool = False) -> Tensor:
    """bf16 `[tokens, width]` as `[tokens, bytes]`. Scales follow each row until `to_pages` moves them.

    V3.2's scales are powers of two, as the model's are, unless `any_scale` is set.
    """
    layout = _encoding(layout)
    scaled, group = _GROUPS[layout]
    groups, rest = values[:, :scaled].float().unflatten(1, (-1, group)), values[:, scaled:]
    largest = groups.abs().amax(-1, keepdim=True).double()
    if layout == "v4.1-fp4":
        scales = (largest / _E2M1_SIZES[-1]).clamp(2**-9, _E4M3_MAX).float().to(_E4M3)
        sizes = groups.new_tensor(_E2M1_SIZES)
        wanted, middles = groups.abs() / scales.float(), (sizes[1:] + sizes[:-1]) / 2
        down, up = (torch.bucketize(wanted, middles, out_int32=True, right=right) for right in (False, True))
        codes = (torch.where(down % 2 == 0, down, up) + 8 * (groups < 0)).to(torch.uint8)
        return _joined(codes[..., ::2] + 16 * codes[..., 1::2], scales)
    scales = (largest / _E4M3_MAX).clamp(min=2**-126).float()
    exponents = exponent_above(scales)
    if layout == "v3.2":
        scales = scales if any_scale else exponents.exp2()
        return _joined((groups / scales).to(_E4M3), scales, rest)
    stored, ue8m0 = (groups / exponents.exp2()).to(_E4M3), (exponents + 127).to(torch.uint8)
    return _joined(stored, rest, ue8m0, torch.zeros_like(ue8m0[:, 0])) if layout == "v4" else _joined(stored, ue8m0)


def decode(tokens: Tensor, layout: str) -> Tensor:
    """What the result of `encode` stands for, in float64."""
    layout = _encoding(layout)
    scaled, group = _GROUPS[layout]

    def part(start: int, end: int, dtype: torch.dtype) -> Tensor:
        return tokens[:, start:end].contiguous().view(dtype).double()

    values, rest = part(0, scaled, _E4M3), []
    if layout == "v4.1-fp4":
        codes = torch.stack((tokens[:, :256] % 16, tokens[:, :256] // 16), dim=-1).flatten(1).long()
        sizes = values.new_tensor(_E2M1_SIZES)
        values, scales = torch.cat((sizes, -sizes))[codes], part(256, 288, _E4M3)
    elif layout == "v3.2":
        scales, rest = part(512, 528, torch.float32), [part(528, 656, torch.bfloat16)]
    elif layout == "v4":
        scales, rest = (part(576, 583, torch.uint8) - 127).exp2(), [part(448, 576, torch.bfloat16)]
    else:
        scales = (part(512, 528, torch.uint8) - 127).exp2()
    return torch.cat([values * scales.repeat_interleave(group, dim=1), *rest], dim=1)


def to_pages(tokens: Tensor, layout: str, page_size: int) -> Tensor:
    """A new `[pages, page_size, 1, width]` of whole pages of tokens. One that ends in scales is padded to a row."""
    pages = tokens.unflatten(0, (-1, page_size))
    if (row := _ROW_BYTES.get(layout)) is None:
        return pages.unsqueeze(2).clone()
    padding = tokens.new_zeros(len(pages), -pages[0].numel() % row)
    padded = _joined(pages[..., :row], pages[..., row:], padding)
    return padded[:, : pages[0].numel()].unflatten(1, (page_size, 1, -1))


def from_pages(cache: Tensor, layout: str) -> Tensor:
    """Undoes `to_pages`."""
    page_size, row = cache.shape[1], _ROW_BYTES.get(layout, cache.shape[-1])
    parts = cache.flatten(1).tensor_split([page_size * row], dim=1)
    return torch.cat([part.reshape(len(cache) * page_size, part.shape[1] // page_size) for part in parts], dim=1)
