import math
from functools import partial

import pytest
import torch

from cases import LATENT, Case, assert_results_close, attend_all, captured, ints, to_e4m3, to_v32
from device import DEVICE
from ridgeline import InputError, _native, flash_mla, flash_mla_2025


def in_flash_convention(results):
    out, lse = results
    return out, lse.masked_fill(lse == -math.inf, math.inf).mT


@pytest.mark.parametrize("module", [flash_mla, flash_mla_2025])
@pytest.mark.parametrize("kv_heads", [1, 3])
def test_conventions(module, kv_heads, cuda_device):
    case = Case(heads=9, kv_heads=kv_heads)
    metadata = module.get_mla_metadata(torch.ones_like(case.lengths), 18 // kv_heads, kv_heads)
    results = module.flash_mla_with_kvcache(*case.arguments, LATENT, *metadata, causal=True)
    assert all(result.is_contiguous() for result in results)
    assert_results_close(results, in_flash_convention(case.expected(causal=True)))


def test_2025_metadata_has_flashmlas_shapes(cuda_device):
    parts, splits = flash_mla_2025.get_mla_metadata(ints([5, 6, 7]), 128, 1)
    assert parts.shape == (torch.cuda.get_device_properties(0).multi_processor_count // 2, 8)
    assert splits.shape == (4,)
    assert parts.dtype == splits.dtype == torch.int32


def test_the_fp8_pair(cuda_device):
    case = Case()
    descale_q, descale_k = torch.tensor([[0.03], [0.02]], device=DEVICE)
    q, cache = to_e4m3(case.q, descale_q), to_e4m3(case.cache, descale_k)
    arguments = (q, cache, case.table, case.lengths, LATENT, *flash_mla.get_mla_metadata_dense_fp8(case.lengths, 32, 1))
    expected = attend_all(q.double() * 0.03, [to_e4m3(tokens, descale_k).double() * 0.02 for tokens in case.contexts])
    for call in (flash_mla.flash_mla_with_kvcache_fp8, flash_mla.flash_mla_with_kvcache):
        results = call(*arguments, descale_q=descale_q, descale_k=descale_k)
        assert_results_close(results, in_flash_convention(expected), limit=5e-2, lse_limit=1e-2)


def test_batch_invariance():
    case = Case(lengths=(5000, 900, 3000))
    call = partial(flash_mla.flash_mla_with_kvcache, head_dim_v=LATENT, tile_scheduler_metadata=None)
    alone = call(case.q[2:], case.cache, case.table[2:], case.lengths[2:], enable_batch_invariant=True)[0]
    assert torch.equal(call(*case.arguments, enable_batch_invariant=True)[0][2:], alone)


def test_a_v32_cache_and_out():
    case = Case()
    cache, out = to_v32(case.cache)[0].view(torch.float8_e4m3fn), torch.empty_like(case.q[..., :LATENT])
    results = flash_mla.flash_mla_with_kvcache(
        case.q, cache, case.table, case.lengths, LATENT, None, is_fp8_kvcache=True, out=out
    )
    assert results[0] is out
    assert_results_close(results, in_flash_convention(attend_all(case.q, [to_v32(each)[1] for each in case.contexts])))


@pytest.mark.gpu
@pytest.mark.parametrize("lengths", [(8192,), (100, 8192)])
def test_a_graph_captured_with_one_column_reads_whole_rows(lengths):
    case = Case(lengths)
    live = torch.ones_like(case.lengths)
    graph, results = captured(
        lambda: flash_mla.flash_mla_with_kvcache(case.q, case.cache, case.table[:, :1], live, LATENT, None)
    )
    live.copy_(case.lengths)
    graph.replay()
    assert_results_close(results, in_flash_convention(case.expected()))


@pytest.mark.parametrize(
    ("rows", "columns", "width"),
    [(slice(4), slice(1), 10), (slice(1), slice(1), 10), (slice(4), slice(3, 4), 7), (slice(0, 4, 3), slice(2), 10)],
)
def test_a_table_is_widened_no_further_than_its_storage(rows, columns, width):
    table = torch.arange(40, dtype=torch.int32).view(4, 10)[rows, columns]
    assert torch.equal(_native._whole_rows(table), table[:, :1] + torch.arange(width))


@pytest.mark.parametrize("module", [flash_mla, flash_mla_2025])
def test_metadata_is_writable(module):
    metadata, splits = module.get_mla_metadata()
    metadata.tile_scheduler_metadata = metadata.num_splits = torch.zeros(1)
    assert splits is None
    assert flash_mla.get_mla_metadata()[0].num_splits is None


@pytest.mark.parametrize("name", ["attn_sink", "extra_k_cache", "topk_length"])
def test_sparse_arguments_need_indices(name):
    with pytest.raises(InputError, match=f"^{name} belongs to sparse attention"):
        flash_mla.flash_mla_with_kvcache(None, None, None, None, LATENT, None, **{name: torch.zeros(1)})
