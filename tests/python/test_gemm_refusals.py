"""The binding's refusals for products. It looks at the device last, so NumPy arrays reach all the others."""

import numpy as np
import pytest

import ridgeline
from ridgeline import _native

CALLS = _native.functions | {name: op.direct for name, op in _native.ops.items()}


def halves(*shape):
    return np.zeros(shape, np.float16)


def words(*shape):
    return np.zeros(shape, np.int32)


def octets(*shape):
    return np.zeros(shape, np.uint8)


VALID = {
    "gemm": {"a": halves(2, 3, 16), "b": halves(8, 16), "out": halves(2, 3, 8)}
    | dict.fromkeys(["bias", "residual", "data"])
    | {"scale": 1, "activation": "none", "source": "", "file": "", "n": 8, "group_size": None, "permuted": False},
    "bit_gemm": {"a": octets(2, 3), "b": octets(5, 3), "out": words(2, 5), "product": "hamming", "k": 17},
    "pack_bits": {"values": halves(2, 17), "out": octets(2, 3)},
    "pack_int4": {"format": "gptq", "n": 16, "k": 64, "group_size": 32, "codes": words(8, 16), "scales": halves(2, 16)}
    | {"zeros": words(2, 2), "groups": None, "packed": words(CALLS["int4_words"](16, 64, 32)), "bf16": True},
}


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        ("gemm", {}, "a is on the CPU"),
        ("gemm", {"a": halves(2, 3, 20)[..., 1:17]}, "a is on the CPU"),
        ("gemm", {"a": halves(2, 4, 16)[:, :3]}, r"a has a stride of 64 on dimension 0.*Pass a.contiguous\(\)"),
        ("gemm", {"b": halves(16, 8).T}, r"b has a stride of 8 on dimension 1.*b.contiguous\(\)"),
        ("gemm", {"b": halves(8, 15)}, r"b has shape \[8, 15\]; it must be \[n = 8, k = 16\]"),
        ("gemm", {"b": words(8, 16)}, "b is int32; its dtype must be float16"),
        ("gemm", {"b": words(7), "group_size": 128}, r"b has shape \[7\]; it must be \[packed words = 56\]"),
        ("gemm", {"bias": halves(9)}, r"bias has shape \[9\]"),
        ("gemm", {"residual": halves(6, 8)}, r"residual has shape \[6, 8\]"),
        ("gemm", {"activation": "swiglu"}, r"out has shape .* \[2, 3, n / 2 = 4\]"),
        ("gemm", {"activation": "gleu"}, "The call has an unknown activation 'gleu'"),
        ("gemm", {"activation": 1}, "activation must be a string"),
        ("gemm", {"data": words(1)}, "epilogue_data is given without an epilogue"),
        ("bit_gemm", {}, "a is on the CPU"),
        ("bit_gemm", {"k": 16}, "a has rows of 3 bytes, and k is 16"),
        ("bit_gemm", {"b": octets(5, 4)}, r"b has shape \[5, 4\]"),
        ("pack_bits", {}, "values is on the CPU"),
        ("pack_bits", {"values": words(2, 17)}, "values is int32"),
        ("pack_int4", {"format": "awq"}, r"qweight has shape \[8, 16\]; it must be \[k = 64, n / 8 = 2\]"),
        ("pack_int4", {"zeros": words(2, 4)}, r"qzeros has shape \[2, 4\]"),
        ("pack_int4", {"scales": halves(2, 32)[:, :16]}, "scales has a stride of 32"),
        ("pack_int4", {"groups": words(64)}, "gemm: g_idx gives group 0 64 inputs"),
        ("pack_int4", {"group_size": 0}, "gemm: group_size is 0"),
    ],
)
def test_refusals(function, changes, message):
    with pytest.raises(ridgeline.InputError, match=f"^{message}"):
        CALLS[function](*(VALID[function] | changes).values())


def test_packing_says_whether_it_permuted():
    in_order = np.arange(64, dtype=np.int32) // 32
    for groups, permuted in [(None, 0), (in_order, 0), (in_order[::-1].copy(), 1)]:
        assert CALLS["pack_int4"](*(VALID["pack_int4"] | {"groups": groups}).values()) == permuted
