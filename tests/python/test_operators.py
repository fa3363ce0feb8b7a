"""The calls as PyTorch sees them: errors, tracing and compiling."""

import os
import subprocess
import sys

import pytest
import torch

import ridgeline
from cases import BF16, LATENT, WIDTH, Case, ints, normal
from ridgeline import _native, flash_mla


def step(q, cache, table, lengths, kv, slots):
    ridgeline.mla_append(cache, slots, kv)
    out, lse = ridgeline.mla_decode(q, cache, table, lengths, causal=True, softmax_scale=0.1, return_lse=True)
    other, other_lse = flash_mla.flash_mla_with_kvcache(q, cache, table[:, :1], lengths, LATENT, None)
    merged, merged_lse = ridgeline.merge_states(torch.stack([out, other]), torch.stack([lse, other_lse.mT]))
    return merged, merged_lse, ridgeline.mla_decode(q, cache, table, lengths, out=torch.empty_like(out))


def step_arguments(lengths):
    case = Case(lengths)
    return [*case.arguments, normal(len(lengths), WIDTH), case.table[:, 0] * 64]


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiled_calls_give_the_eager_bits(backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend=backend, dynamic=dynamic)
    for lengths in [(300, 7), (9, 200, 70)][: 1 + dynamic]:
        eager, traced = step_arguments(lengths), step_arguments(lengths)
        torch.testing.assert_close(compiled(*traced), step(*eager), atol=0, rtol=0)
        torch.testing.assert_close(traced[1], eager[1], atol=0, rtol=0, equal_nan=True)


def test_usual_calls_take_the_short_cut_and_give_the_same_bits(monkeypatch):
    def both(q, *rest):
        own = ridgeline.mla_decode(q, *rest, causal=True, softmax_scale=0.1, return_lse=True)
        return own, flash_mla.flash_mla_with_kvcache(q, *rest, LATENT, None)

    q, *rest = Case().arguments
    general = both(torch.nn.Parameter(q, requires_grad=False), *rest)
    monkeypatch.delattr(_native, "mla_decode")
    monkeypatch.delattr(_native, "flash_mla_decode")
    torch.testing.assert_close(both(q, *rest), general, atol=0, rtol=0, check_stride=True)


def operator_arguments():
    case = Case()
    case.cache.nan_to_num_(0)
    out, lse = normal(4, 2, 16, LATENT), normal(4, 2, 16, dtype=torch.float32)
    options = (0, 1, LATENT, None, 0.1, True, False, False)
    return {
        "mla_decode": (*case.arguments, out, None, None, None, None, lse, None, *options),
        "flash_mla_decode": (*case.arguments, out, None, None, lse.mT.contiguous(), LATENT, None, True),
        "mla_append": (case.cache, ints([3, -1]), normal(2, WIDTH), None, None),
        "merge_states": (out, lse, out[0].clone(), lse[0].clone()),
    }


@pytest.mark.parametrize("name", ["mla_decode", "flash_mla_decode", "mla_append", "merge_states"])
def test_opcheck(name):
    assert set(torch.library.opcheck(getattr(torch.ops.ridgeline, name), operator_arguments()[name]).values()) == {
        "SUCCESS"
    }


def run_python(code, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_a_pytorch_that_lends_no_allocator():
    run_python(
        "import cases, ridgeline; case = cases.Case((2000,));"
        "cases.assert_rows_close(ridgeline.mla_decode(*case.arguments), case.expected()[0])",
        TVM_FFI_SKIP_DLPACK_C_EXCHANGE_API="1",
    )


def test_cpu_tensors_are_refused():
    run_python(
        "import pytest, ridgeline, torch; q, index = torch.zeros(1, 1, 1, 576).half(), torch.zeros(1).int()\n"
        "with pytest.raises(ridgeline.InputError, match='^q is on the CPU'):"
        "    ridgeline.mla_decode(q, q, index[None], index, softmax_scale=0.1)"
    )


def test_the_first_use_may_be_while_compiling():
    run_python(
        "import ridgeline, torch; outs = torch.empty(2, 3, 4, 8, device='meta');"
        "merge = torch.compile(lambda x: ridgeline.merge_states(x, x[..., 0]), fullgraph=True, backend='eager');"
        "assert merge(outs)[0].shape == (3, 4, 8)"
    )


def test_shapes_are_known_without_a_gpu():
    with torch._subclasses.FakeTensorMode(), torch.device("meta"):
        q, index = torch.empty(3, 2, 16, WIDTH, dtype=torch.float8_e4m3fn), torch.empty(3, dtype=torch.int32)
        out, lse = ridgeline.mla_decode(q, q, index, index, return_lse=True)
    assert (out.shape, out.dtype, lse.shape, lse.dtype) == ((3, 2, 16, LATENT), BF16, (3, 2, 16), torch.float32)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": None}, "q must be a tensor"),
        ({"q": torch.tensor(1.0)}, r"q has shape \[\]"),
        ({"q": torch.nn.Parameter(torch.zeros(1, 1, 1, WIDTH))}, "q is float32"),
        ({"q": torch.zeros(1, 1, 1, WIDTH, dtype=torch.float8_e4m3fn)}, "cache is bfloat16"),
        ({"cache": torch.zeros(1, 1, WIDTH, dtype=torch.float16)}, "cache is float16; its dtype must be bfloat16"),
        ({"latent": -1}, "latent is -1"),
        ({"latent": 512.0}, "latent is 512.0"),
    ],
)
def test_refusals(changes, message):
    tensor, index = torch.zeros(1, 1, 1, WIDTH, dtype=BF16), torch.zeros(1, dtype=torch.int32)
    with pytest.raises(ridgeline.InputError, match=f"^{message}"):
        ridgeline.mla_decode(**{"q": tensor, "cache": tensor, "page_table": index[None], "lengths": index} | changes)
