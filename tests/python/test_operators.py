"""The calls as PyTorch sees them: errors, tracing and compiling."""

import os
import subprocess
import sys

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import ridgeline
from cases import BF16, E4M3, LATENT, WIDTH, Case, ints, normal
from device import DEVICE
from ridgeline import flash_mla


def step(q, cache, table, lengths, kv, slots):
    ridgeline.mla_append(cache, slots, kv)
    out, lse = ridgeline.mla_decode(q, cache, table, lengths, causal=True, softmax_scale=0.1, return_lse=True)
    other, other_lse = flash_mla.flash_mla_with_kvcache(q, cache, table[:, :1], lengths, LATENT, None)
    merged, merged_lse = ridgeline.merge_states(torch.stack([out, other]), torch.stack([lse, other_lse.mT]))
    return (
        merged,
        merged_lse,
        ridgeline.mla_decode(q, cache, table, lengths, causal=False, softmax_scale=0.2, out=torch.empty_like(out)),
    )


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


@pytest.mark.parametrize(
    ("view", "dynamic"),
    [(lambda pool: pool[1].view(E4M3), True), (lambda pool: pool.view(BF16).unbind()[1][1:, :, :, :WIDTH], False)],
    ids=["fp8", "bf16"],
)
def test_inductor_appends_to_a_view_in_another_dtype_without_a_copy(view, dynamic):
    def append_and_read(pool, slots, kv):
        cache = view(pool)
        ridgeline.mla_append(cache, slots, kv)
        return cache[0, 1].view(torch.uint8).clone()

    torch.compiler.reset()
    pool = torch.zeros(3, 37, 5, 1, 656 if dynamic else 1184, dtype=torch.uint8, device=DEVICE)[1:]
    expected, arguments = pool.clone(), (ints([1, 7]), normal(2, WIDTH))
    read, (code,) = run_and_get_code(torch.compile(append_and_read, fullgraph=True, dynamic=dynamic), pool, *arguments)
    assert torch.equal(read, append_and_read(expected, *arguments))
    assert torch.equal(pool, expected)
    assert read.any()
    assert code.count("= empty_strided") <= 1, "Only the result may take memory."


def test_inductor_writes_to_a_view_whose_offset_is_symbolic():
    def merge_into_second(outs, lses, room):
        ridgeline.merge_states(outs, lses, out=room[1])

    torch.compiler.reset()
    outs, lses, room = normal(2, 3, 5, 8), normal(2, 3, 5, dtype=torch.float32), normal(4, 3, 5, 8)
    expected = room.clone()
    merge_into_second(outs, lses, expected)
    torch.compile(merge_into_second, fullgraph=True, dynamic=True)(outs, lses, room)
    assert torch.equal(room, expected)


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize("kind", [torch.Tensor, Subclass], ids=["short cut", "operator"])
def test_a_written_tensor_gets_a_new_version(kind):
    case, indices = Case(q_len=1), ints([[[0]]] * 4)
    q, out = case.q.as_subclass(kind), normal(4, 1, 16, LATENT)
    rows, outs = out[:, 0], normal(1, *out.shape).as_subclass(kind)
    cache, rest = case.cache.as_subclass(kind), case.arguments[1:]
    for written, call in (
        (cache, lambda: ridgeline.mla_append(cache, ints([0]), normal(1, WIDTH))),
        (out, lambda: ridgeline.mla_decode(q, *rest, softmax_scale=0.1, out=out)),
        (out, lambda: ridgeline.mla_sparse(q, case.cache, indices, softmax_scale=0.1, out=out)),
        (out, lambda: ridgeline.merge_states(outs, normal(1, 4, 1, 16, dtype=torch.float32), out=out)),
        (out, lambda: flash_mla.flash_mla_with_kvcache(q, *rest, LATENT, None, out=out)),
        (out, lambda: flash_mla.flash_mla_with_kvcache(q, *rest, LATENT, None, indices=indices, out=out)),
        (out, lambda: flash_mla.flash_mla_sparse_fwd(q[:, 0], case.cache.flatten(0, 1), indices, 0.1, out=rows)),
    ):
        before = written._version
        call()
        assert written._version > before


def run_python(code):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.gpu
def test_a_pytorch_that_lacks_the_exchange_api():
    run_python(
        "import torch; torch.Tensor.__dlpack_c_exchange_api__ = torch._C._dynamo.guards._empty_strided_cuda = None;"
        "import cases, ridgeline; case = cases.Case((2000,));"
        "out = ridgeline.mla_decode(*case.arguments, softmax_scale=0.1, causal=False);"
        "cases.assert_rows_close(out, case.expected(scale=0.1)[0])"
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
        ({"q": torch.tensor(1.0, dtype=BF16)}, r"q has shape \[\]"),
        ({"q": torch.nn.Parameter(torch.zeros(1, 1, 1, WIDTH))}, "q is float32"),
        ({"q": torch.zeros(1, 1, 1, WIDTH, dtype=torch.float8_e4m3fn)}, "cache is bfloat16"),
        ({"cache": torch.zeros(1, 1, WIDTH, dtype=torch.float16)}, "cache is float16; its dtype must be bfloat16"),
        ({"latent": -1}, "latent is -1"),
        ({"latent": 512.0}, "latent must be a 32-bit integer"),
    ],
)
def test_refusals(changes, message):
    tensor, index = torch.zeros(1, 1, 1, WIDTH, dtype=BF16), torch.zeros(1, dtype=torch.int32)
    with pytest.raises(ridgeline.InputError, match=f"^{message}"):
        ridgeline.mla_decode(**{"q": tensor, "cache": tensor, "page_table": index[None], "lengths": index} | changes)
