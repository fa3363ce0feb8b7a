"""Ridgeline's GEMM and its peers."""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import torch

import ridgeline
from ridgeline import int4

from .check import Expected, Verdict
from .contest import Entrant
from .gemm_workloads import INT4_GROUP, Product
from .results import OURS
from .timing import Call, copies_for

CUBLAS, HUMMING, FUSED = "cuBLAS", "Humming", "bias+GELU"

# One rounding gives 1.7e-3 in bf16 and 2.1e-4 in fp16, and cuBLAS may round its partial sums too.
_LIMITS = {torch.bfloat16: 5e-3, torch.float16: 6e-4}

# A function that makes the call on a fresh copy of the inputs, and the result that it should give.
Entry = tuple[Callable[[], Call], Expected]


def _plain(product: Product, dtype: torch.dtype) -> dict[str, Entry]:
    a, b = torch.randn(product.m, product.k, dtype=dtype), torch.randn(product.n, product.k, dtype=dtype)
    exact = a.double() @ b.double().T
    expected = Expected(exact, _LIMITS[dtype])
    entries: dict[str, Entry] = {
        OURS: (lambda: partial(ridgeline.gemm, a.clone(), b.clone()), expected),
        CUBLAS: (lambda: partial(torch.mm, a.clone(), b.clone().T), expected),
    }
    if product.group.startswith("large"):
        bias, scale = torch.randn(product.n, dtype=dtype), product.k**-0.5
        entries[FUSED] = (
            lambda: partial(ridgeline.gemm, a.clone(), b.clone(), scale=scale, bias=bias, activation="gelu"),
            Expected(torch.nn.functional.gelu(scale * exact + bias), _LIMITS[dtype]),
        )
    return entries


def _int4(product: Product, dtype: torch.dtype, humming: ModuleType | None) -> dict[str, Entry]:
    n, k = product.n, product.k
    words = torch.randint(-(1 << 31), 1 << 31, (k // 8, n)).int()
    scales = ((1 + torch.rand(k // INT4_GROUP, n)) / 8).to(dtype)
    zeros = torch.full((k // INT4_GROUP, n // 8), 0x77777777, dtype=torch.int32)  # symmetric: 8, less GPTQ's 1
    tensors = {"qweight": words, "scales": scales, "qzeros": zeros, "g_idx": (torch.arange(k) // INT4_GROUP).int()}
    codes = (words[:, None] >> torch.arange(0, 32, 4, dtype=torch.int32)[:, None] & 15).view(k, n)
    b = ((codes - 8) * scales.repeat_interleave(INT4_GROUP, 0)).T.contiguous()
    a = torch.randn(product.m, k, dtype=dtype)
    packed = int4.pack(tensors, "gptq", INT4_GROUP, dtype=dtype)

    def theirs(module: ModuleType) -> Call:
        settings = {"quant_method": "gptq", "bits": 4, "group_size": INT4_GROUP, "sym": True}
        layer = module.HummingLayer(shape_n=n, shape_k=k, weight_config=settings, torch_dtype=dtype).cuda()
        layer.load_from_tensors(tensors)
        layer.transform()
        # Its own choice for this m. Left alone, it would first compile its choices for every m.
        choices = module.HummingMethod.get_default_tuning_configs(layer)
        choice = next(choice for above, most, choice in choices if above < product.m <= most)
        return partial(layer, a.clone(), tuning_config=choice)

    expected = Expected(a.double() @ b.double().T, _LIMITS[dtype])
    return {
        OURS: (lambda: partial(ridgeline.gemm, a.clone(), packed._replace(data=packed.data.clone())), expected),
        CUBLAS: (lambda: partial(torch.mm, a.clone(), b.clone().T), expected),
        **({HUMMING: (partial(theirs, humming), expected)} if humming else {}),
    }


def _bits(product: Product) -> dict[str, Entry]:
    signs = [2 * torch.randint(2, (rows, product.k), dtype=torch.int8) - 1 for rows in (product.m, product.n)]
    a, b = map(ridgeline.pack_bits, signs)
    expected = Expected(signs[0].float() @ signs[1].float().T, 0)
    return {OURS: (lambda: partial(ridgeline.bit_gemm, a.clone(), b.clone(), product="signs", k=product.k), expected)}


def entrants(product: Product, names: Sequence[str], humming: ModuleType | None) -> list[Entrant]:
    """One for each name. cuBLAS multiplies by 4-bit weights after they were widened to 16 bits."""
    dtype = torch.float16 if product.dtype.endswith("fp16") else torch.bfloat16
    if product.dtype == "b1":
        entries = _bits(product)
    else:
        entries = _int4(product, dtype, humming) if product.dtype.startswith("int4") else _plain(product, dtype)

    def entrant(name: str) -> Entrant:
        if name not in entries:
            return Entrant(name, {}, lambda _: Verdict(None, "absent"))
        fresh_call, expected = entries[name]
        settings = {"": lambda: [fresh_call() for _ in range(copies_for(product.bytes))]}
        return Entrant(name, settings, expected.judge)

    return [entrant(name) for name in names]
