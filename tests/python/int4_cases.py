"""Random 4-bit layers, as each format keeps them on disk."""

import torch

CT = "compressed-tensors"
FORMATS = ["gptq", "gptq_v2", "awq", CT]


def nibbles(codes, order=range(8)):
    """Packs the last dimension."""
    codes = torch.nn.functional.pad(codes, (0, -codes.shape[-1] % 8))
    return sum(codes[..., source::8].long() << 4 * place for place, source in enumerate(order)).int()


def layer_on_disk(format, n=24, k=256, size=64, dtype=torch.float16):
    """Its tensors, and its weights in `dtype`, which the scales have too. All but AWQ's are in act-order."""
    random, count = torch.Generator().manual_seed(n), -(-k // size)
    codes, zeros = (torch.randint(16, (rows, n), generator=random) for rows in (k, count))
    scales = (0.002 + torch.rand(count, n, generator=random) / 50).to(dtype)
    groups = ((torch.arange(k) if format == "awq" else torch.randperm(k, generator=random)) // size).int()
    if format == "awq":
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        tensors = {"qweight": nibbles(codes, order), "qzeros": nibbles(zeros, order), "scales": scales}
    elif format == CT:
        tensors = {"weight_packed": nibbles(codes.T), "weight_zero_point": nibbles(zeros).T}
        tensors |= {"weight_scale": scales.T, "weight_g_idx": groups, "weight_shape": torch.tensor([n, k])}
    else:
        stored = (nibbles(zeros).long() - 0x11111111 * (format == "gptq")).int()
        tensors = {"qweight": nibbles(codes.T).T, "qzeros": stored, "scales": scales, "g_idx": groups}
    weights = ((codes - zeros[groups]) * scales[groups]).T
    return {name: tensor.contiguous() for name, tensor in tensors.items()}, weights.contiguous()
