"""A program that calls the blocks at the models' real sizes, with tests/programs/idle_driver.cpp preloaded.

It prints a JSON row for each step, with the launches of each block or the error that it raised.
"""

import ctypes
import json
import sys
from itertools import product
from typing import NamedTuple

import torch

import emulated
import ridgeline

emulated.install()
torch.use_deterministic_algorithms(False)  # It would fill the weights, which nothing else touches.

from ridgeline import layers

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
PAGE, CONTEXT = 64, 8192
# Each request's new tokens, on both sides of each change of kernel.
STEPS = [
    *(
        [q_len] * batch
        for batch in (1, 2, 3, 4, 5, 8, 9, 16, 17, 24, 25, 32, 33, 64, 128, 256, 512)
        for q_len in (1, 2, 4)
    ),
    *([q_len] for q_len in (17, 128, 129, 1000, CONTEXT)),
    [1, 3],
    [1] * 40 + [20, 128, 300],
]
# Of the projections and the shared expert, of the routed experts, and of a dense and a sparse model's cache.
FORMATS = [
    ("fp8", "fp8", "bf16", "v3.2"),
    ("bf16", "bf16", "fp8", "bf16"),
    ("bf16", "int4", "v3.2", "v3.2"),
    ("fp8", "mxfp4", "fp8", "bf16"),
]
CACHES = {"bf16": (576, BF16), "fp8": (576, E4M3), "v3.2": (656, torch.uint8)}


class Shape(NamedTuple):
    hidden: int = 7168
    heads: int = 128
    q_rank: int = 1536
    nope: int = 128
    v: int = 128
    index_heads: int = 0
    experts: int = 256
    groups: int = 1
    mlp: int = 18432


MODELS = {
    "V3": Shape(groups=8),
    "V3.2": Shape(groups=8, index_heads=64),
    "K2": Shape(heads=64, experts=384),
    "GLM-5": Shape(hidden=6144, heads=64, q_rank=2048, nope=192, v=256, index_heads=32, mlp=12288),
}


def matrices(kind, n, k, *count):
    """Their values and scales."""
    values, scales = {
        "bf16": (((n, k), BF16), None),
        "fp8": (((n, k), E4M3), ((-(-n // 128), k // 128), torch.float32)),
        "int4": (((n, k // 8), torch.int32), ((n, k // 32), BF16)),
        "mxfp4": (((n, k // 2), torch.uint8), ((n, k // 32), torch.uint8)),
    }[kind]
    return [each and torch.empty(*count, *each[0], dtype=each[1]) for each in (values, scales)]


def projection(kind, n, k):
    return layers.Projection(*matrices(kind, n, k))


def norm(k):
    return layers.Norm(torch.empty(k, dtype=BF16), 1e-6)


def attention_block(shape, ranks, kind):
    hidden, heads = shape.hidden, shape.heads // ranks
    key = projection("bf16", 128 + shape.index_heads, hidden)
    indexer = layers.Indexer(
        key_and_weights=key, norm_weight=torch.empty(128), norm_bias=torch.empty(128), interleaved=False
    )
    return layers.AttentionBlock(
        heads=heads,
        norm=norm(hidden),
        qkv_a=projection(kind, shape.q_rank + 576, hidden),
        q_norm=norm(shape.q_rank),
        q_b=projection(kind, heads * (shape.nope + 64) + 128 * shape.index_heads, shape.q_rank),
        kv_norm=norm(512),
        kv_b=projection(kind, heads * (shape.nope + shape.v), 512),
        o=projection(kind, hidden, heads * shape.v),
        rope=torch.empty(CONTEXT, 64),
        softmax_scale=0.1,
        indexer=indexer if shape.index_heads else None,
    )


def experts_block(shape, ranks, shared, routed):
    """With fewer than eight ranks, a card holds only some of the experts."""

    def experts(kind, *count):
        width = 2048 // ranks
        w1, w2 = matrices(kind, 2 * width, shape.hidden, *count), matrices(kind, shape.hidden, width, *count)
        return ridgeline.ExpertWeights(kind, w1[0], w2[0], w1[1], w2[1])

    return layers.ExpertsBlock(
        norm=norm(shape.hidden),
        router=torch.empty(shape.experts, shape.hidden, dtype=BF16),
        bias=torch.empty(shape.experts),
        top_k=8,
        groups=shape.groups,
        top_groups=min(shape.groups, 4),
        routed=experts(routed, shape.experts * min(ranks, 8) // 8),
        shared=experts(shared),
        expert_map=torch.empty(shape.experts, dtype=torch.int32) if ranks < 8 else None,
    )


def mlp_block(shape, ranks, kind):
    hidden, width = shape.hidden, shape.mlp // ranks
    return layers.MlpBlock(
        norm=norm(hidden), gate_up=projection(kind, 2 * width, hidden), down=projection(kind, hidden, width)
    )


def launches(block, *arguments):
    so_far = ctypes.CDLL("libcuda.so.1").idle_launches
    before = so_far()
    try:
        block(*arguments)
    except ridgeline.Error as error:
        return str(error)
    return so_far() - before


def rows():
    for (name, shape), ranks, (kind, routed, *layouts) in product(MODELS.items(), (1, 2, 4, 8, 16), FORMATS):
        attention, mlp = attention_block(shape, ranks, kind), mlp_block(shape, ranks, kind)
        experts = experts_block(shape, ranks, kind, routed)
        width, dtype = CACHES[layouts[shape.index_heads > 0]]
        caches = torch.empty(1, PAGE, width, dtype=dtype), torch.empty(1, PAGE, 132, dtype=torch.uint8)
        scale = torch.ones(1) if dtype is E4M3 else None
        for q_lens in STEPS:
            table = torch.zeros(len(q_lens), CONTEXT // PAGE, dtype=torch.int32)
            step = layers.Step.of(table, PAGE, q_lens, [CONTEXT] * len(q_lens))
            inputs = torch.empty(2, sum(q_lens), shape.hidden, dtype=BF16)
            yield {
                "model": name,
                "ranks": ranks,
                "format": routed,
                "q_lens": q_lens,
                "attention": launches(attention, *inputs, step, *caches, scale),
                "experts": launches(experts, *inputs),
                "mlp": launches(mlp, *inputs),
            }


json.dump(list(rows()), sys.stdout)
