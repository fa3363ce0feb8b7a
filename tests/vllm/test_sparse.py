"""vLLM's own MLA layer, on RIDGELINE_MLA_SPARSE. The tests draw the indexer's picks at random."""

import pytest

import ridgeline
from serving import serve
from tiny_model import WITH_DRAFT

NO_ROPE = {"qk_rope_head_dim": 0}


@pytest.mark.parametrize(
    "arguments",
    [
        {"block_size": 64},
        {"block_size": 64, "kv_cache_dtype": "fp8_ds_mla"},
        {"block_size": 64, "kv_cache_dtype": "fp8"},
        {"block_size": 24},
        {"model": NO_ROPE},
        {"model": NO_ROPE, "kv_cache_dtype": "fp8_ds_mla"},
    ],
    ids=str,
)
def test_decodes_drafts_and_prompts(tmp_path, arguments):
    with serve(tmp_path, sparse=True, **arguments) as serving:
        serving.step([(300, 1), (0, 1), (126, 4), (64, 2)])
        metadata = serving.step([(200, 1), (70, 130)])
        assert (metadata.num_decode_tokens, metadata.num_prefills) == (1, 1)


def test_a_prompt_within_topk_stays_with_vllm_and_heads_are_not_padded(tmp_path, monkeypatch):
    with serve(tmp_path, sparse=True, model={"index_topk": 256}) as serving, monkeypatch.context() as patch:
        shapes, sparse = [], ridgeline.mla_sparse
        patch.setattr(ridgeline, "mla_sparse", lambda q, *a, **k: shapes.append(q.shape) or sparse(q, *a, **k))
        serving.step([(300, 1), (280, 2), (0, 140)])
    assert shapes == [(3, 16, 512)]


@pytest.mark.parametrize("rebuild", [True, False])
def test_a_graph_takes_any_q_lens(tmp_path, rebuild):
    with serve(tmp_path, sparse=True, adaptive=True, **WITH_DRAFT) as serving:
        assert serving.builder.get_varlen_cudagraph_max_query_len(serving.config, serving.spec) >= 4
        replay = serving.capture([(0, 2)] * 4, max_query_len=4)
        replay([(190, 4), (3, 1), (64, 2), (320, 1)], rebuild)
        replay([(17, 3), (200, 1)], rebuild)
