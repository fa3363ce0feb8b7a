"""The binding looks at the device last, so NumPy arrays reach every other refusal without a GPU."""

import numpy as np
import pytest

import ridgeline
from ridgeline import _native


def array(*shape, dtype=np.float16, offset=0):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 32, np.uint8)
    start = -memory.ctypes.data % 16 + offset
    return memory[start : start + size].view(dtype).reshape(shape)


def ints(*shape):
    return array(*shape, dtype=np.int32)


def floats(*shape):
    return array(*shape, dtype=np.float32)


def broadcast(row, *leading):
    return np.lib.stride_tricks.as_strided(row, (*leading, len(row)), (*[0] * len(leading), row.itemsize))


TENSORS = {"q": array(2, 3, 4, 576), "cache": array(5, 16, 1, 576), "table": ints(2, 7), "lengths": ints(2)}
TENSORS |= {"out": array(2, 3, 4, 512), "q_scale": None, "cache_scale": None}
VALID = {
    "mla_decode": TENSORS
    | dict.fromkeys(["q_rope", "q_starts", "lse", "total_lengths"])
    | {"rank": 0, "world_size": 1, "latent": 512, "max_q_len": None, "softmax_scale": 1}
    | dict.fromkeys(["causal", "batch_invariant", "check"], False),
    "flash_mla_decode": TENSORS
    | {"lse": floats(2, 4, 3), "head_dim_v": 512, "softmax_scale": 1, "causal": True, "invariant": False},
    "mla_sparse": {"q": array(2, 3, 4, 512), "out": array(2, 3, 4, 512), "cache": array(5, 2, 1, 512)}
    | {"indices": ints(2, 3, 9)}
    | dict.fromkeys(["lengths", "extra_cache", "extra_indices", "extra_lengths", "sink", "q_rope", "lse"])
    | {"scale": 1, "batch_invariant": False},
    "flash_mla_sparse_prefill": {"q": array(6, 4, 576), "out": array(6, 4, 512), "kv": array(9, 1, 576)}
    | {
        "indices": ints(6, 1, 9),
        "lengths": ints(6),
        "sink": None,
        "max": floats(6, 4),
        "lse": floats(6, 4),
        "scale": 1,
        "base_2": False,
    },
    "mla_append": {"cache": array(5, 16, 576), "slots": ints(3), "kv": array(3, 576), "kv_rope": None, "scale": None},
    "merge_states": {"outs": array(2, 3, 4, 8), "lses": floats(2, 3, 4), "out": array(3, 4, 8), "lse": floats(3, 4)},
}
PACKED = {"q": array(6, 4, 576), "out": array(6, 4, 512), "q_starts": ints(3), "max_q_len": 3}
BYTES = {"cache": array(5, 16, 1, 576, dtype=np.uint8)}

REFUSALS = {
    "mla_decode": [
        ({}, "q is on the CPU; it must be on a CUDA device"),
        (PACKED, "q is on the CPU"),
        ({"cache": array(5, 16, 656, dtype=np.int8)}, "dtype is fp16; a deepseek_v32 cache takes bf16"),
        ({"q": array(2, 4, 3, 576).transpose(0, 2, 1, 3), "table": ints(2, 9)[:, 1:3]}, "q is on the CPU"),
        ({"q": floats(2, 3, 4, 576)}, "q is float32; its dtype must be bfloat16 or float16 or float8_e4m3fn"),
        ({"q": array(2, 3, 4, 576, dtype=np.float64)}, "q is float64"),
        ({"q": array(6, 4, 576)}, "q has shape [6, 4, 576]; it must be [batch, q_len, heads, width]"),
        ({"q": array()}, "q has shape []"),
        ({"q": array(2, 3, 4, 256)}, "q has shape [2, 3, 4, 256]; its width must be at least 512"),
        ({"q": array(2, 3, 4, 1152)[..., ::2]}, "q has a stride of 2 on dimension 3; it must be 1"),
        ({"q": array(2, 3, 4, 580)[..., :576]}, "q has a stride of 580 along heads"),
        ({"q": array(2, 3, 4, 576, offset=2)}, "q starts 2 bytes past a multiple of 16"),
        ({"q_rope": array(2, 3, 4, 64)}, "q has shape [2, 3, 4, 576]; it must be [batch, q_len, heads, width = 512]"),
        ({"q": array(2, 3, 4, 512), "q_rope": array(2, 3, 5, 64)}, "q_rope has shape [2, 3, 5, 64]"),
        ({"q_scale": floats(1)}, "q_scale is given, but q is not e4m3"),
        ({"cache": None}, "cache must be a tensor"),
        ({"cache": floats(5, 16, 1, 576)}, "cache is float32; its dtype must be float16 or"),
        ({"cache": array(5, 16, 1, 656)}, "cache is 656 wide; it must be 576 wide"),
        ({"cache": array(80, 576)}, "cache has shape [80, 576]"),
        ({"cache": array(5, 16, 3, 576)}, "heads is 4; it must be a multiple of kv_heads"),
        ({"cache": array(5, 16, 0, 576)}, "kv_heads is 0"),
        ({"cache": broadcast(array(576), 2**31, 1)}, "cache has shape [2147483648, 1, 576]; its pages must"),
        ({"cache_scale": floats(1)}, "cache_scale is given, but only an fp8 cache has one scale"),
        (BYTES | {"cache_scale": floats(2)}, "cache_scale has shape [2]"),
        (BYTES | {"cache_scale": 0.5}, "cache_scale must be a tensor"),
        ({"table": array(2, 7, dtype=np.int64)}, "page_table is int64; its dtype must be int32"),
        ({"table": ints(3, 7)}, "page_table has shape [3, 7]; it must be [batch = 2, pages]"),
        ({"table": ints(7, 2).T}, "page_table has a stride of 2"),
        ({"lengths": [1, 2]}, "lengths must be a tensor"),
        ({"lengths": ints(3)}, "lengths has shape [3]"),
        ({"lengths": ints(4)[::2]}, "lengths has a stride of 2"),
        ({"out": array(2, 3, 4, 576)}, "out has shape [2, 3, 4, 576]"),
        ({"out": floats(2, 3, 4, 512)}, "out is float32"),
        ({"out": broadcast(array(512), 2, 3, 4)}, "out has a stride of 0 along batch"),
        ({"total_lengths": ints(1)}, "total_lengths has shape [1]"),
        (PACKED | {"max_q_len": None}, "q_starts needs max_q_len"),
        (PACKED | {"q_starts": ints(2)}, "q_starts has shape [2]; it must be [batch + 1 = 3]"),
        ({"latent": 2**40}, "latent must be a 32-bit integer"),
        ({"softmax_scale": "1"}, "softmax_scale must be a number"),
        ({"causal": "yes"}, "causal must be True or False"),
    ],
    "flash_mla_decode": [
        ({}, "q is on the CPU"),
        ({"cache": floats(5, 16, 1, 576)}, "k_cache is float32"),
        ({"table": None}, "block_table must be a tensor"),
        ({"lengths": floats(2)}, "cache_seqlens is float32"),
        ({"cache_scale": floats(1)}, "descale_k is given"),
    ],
    "mla_sparse": [
        ({}, "q is on the CPU"),
        ({"lengths": ints(2), "sink": floats(4)}, "q is on the CPU"),
        ({"lengths": ints(3, 2).T, "indices": ints(2, 3, 20)[..., :9]}, "q is on the CPU"),
        ({"extra_cache": array(5, 7, 288, dtype=np.int8), "extra_indices": ints(2, 3, 1)}, "extra_cache can only be"),
        ({"q": array(2, 3, 4, 320)}, "q has shape [2, 3, 4, 320]; its width must be at least 512"),
        ({"q_rope": array(2, 3, 4, 32)}, "rope is 32; it must be 64 or 0"),
        (
            {"q": array(2, 3, 4, 576), "cache": array(5, 2, 1, 584, dtype=np.uint8)},
            "cache is 584 wide; it must be 576 wide, like q, or hold DeepSeek's tokens of 656",
        ),
        ({"cache": array(5, 2, 512, dtype=np.uint8)}, "selection.cache.layout is fp8"),
        ({"cache": array(5, 2, 2, 512)}, "cache has shape [5, 2, 2, 512]; it must be [pages, page_size, kv_heads = 1"),
        ({"cache": array(5, 2, 592, dtype=np.uint8)[..., :584]}, "cache has its scales at the end of each page, so"),
        ({"indices": array(2, 3, 9, dtype=np.int64)}, "indices is int64"),
        ({"indices": ints(6, 9)}, "indices has shape [6, 9]; it must be [batch = 2, q_len = 3, "),
        ({"indices": ints(2, 3, 9)[..., ::2]}, "indices has a stride of 2"),
        ({"lengths": ints(6)}, "lengths has shape [6]; it must be [batch = 2, q_len = 3], with or without q_len"),
        ({"extra_indices": ints(2, 3, 1)}, "extra_indices needs extra_cache"),
        ({"extra_cache": array(5, 2, 512)}, "extra_cache needs extra_indices"),
        ({"extra_lengths": ints(2)}, "extra_lengths needs extra_cache"),
        ({"sink": floats(64)}, "sink has shape [64]; it must be [heads = 4]"),
        ({"out": array(2, 3, 4, 576)}, "out has shape [2, 3, 4, 576]"),
    ],
    "flash_mla_sparse_prefill": [
        ({}, "q is on the CPU"),
        ({"kv": array(9, 2, 576)}, "kv has 2 heads; it must be [slots, 1, width]"),
        ({"indices": ints(6, 2, 9)}, "indices has shape [6, 2, 9]"),
        ({"lengths": ints(1)}, "topk_length has shape [1]"),
    ],
    "mla_append": [
        ({}, "cache is on the CPU"),
        ({"kv": floats(3, 576)}, "kv is float32"),
        ({"kv": array(3, 2, 576)}, "kv has shape [3, 2, 576]; it must be [tokens = 3, kv_heads = 1"),
        ({"kv": array(3, 512)}, "cache is 576 wide; it must be 512 wide, like kv"),
        ({"kv": array(3, 512), "kv_rope": array(4, 64)}, "kv_rope has shape [4, 64]"),
        ({"kv": array(3, 512), "kv_rope": array(3, 64, offset=8)}, "kv_rope starts 8 bytes past"),
        ({"slots": ints(4)}, "kv has shape [3, 576]; it must be [tokens = 4"),
        ({"slots": floats(3)}, "slots is float32; its dtype must be int32 or int64"),
        ({"cache": broadcast(array(576), 5, 16)}, "cache has a stride of 0"),
    ],
    "merge_states": [
        ({}, "outs is on the CPU"),
        ({"outs": floats(2, 3, 4, 8)}, "outs is float32"),
        ({"outs": array(2, 8)}, "outs has shape [2, 8]"),
        ({"lses": floats(2, 4, 3)}, "lses has shape [2, 4, 3]"),
        ({"lses": array(2, 3, 4)}, "lses is float16"),
        ({"out": array(2, 3, 4, 8)}, "out has shape [2, 3, 4, 8]"),
    ],
}


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [pytest.param(name, *each, id=f"{name}: {each[1]}") for name, refusals in REFUSALS.items() for each in refusals],
)
def test_a_refusal_names_the_argument(function, changes, message):
    with pytest.raises(ridgeline.InputError) as refusal:
        _native.ops[function].direct(*(VALID[function] | changes).values())
    assert str(refusal.value).startswith(message)


def test_too_few_arguments_are_refused():
    with pytest.raises(ValueError, match="too few"):
        _native.ops["merge_states"].direct(array(1))
