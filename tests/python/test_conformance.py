"""What holds for every op of the binding. A new op needs a line in `calls` and one in `SCHEMAS`."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ridgeline
from cases import LATENT, WIDTH, Case, ints, normal
from ridgeline import _native, flash_mla, layers
from ridgeline.layers import _parts

# Exported programs hold these, so a parameter may only be added at the end, with a default.
SCHEMAS = {
    "mla_decode": "q cache page_table lengths out q_scale cache_scale q_rope q_starts lse total_lengths rank "
    "world_size latent max_q_len softmax_scale causal batch_invariant check",
    "flash_mla_decode": "q k_cache block_table cache_seqlens out descale_q descale_k lse head_dim_v softmax_scale "
    "causal",
    "mla_sparse": "q out cache indices lengths extra_cache extra_indices extra_lengths sink q_rope lse softmax_scale "
    "batch_invariant",
    "flash_mla_sparse_decode": "q out k_cache indices topk_length extra_k_cache extra_indices_in_kvcache "
    "extra_topk_length attn_sink lse softmax_scale",
    "flash_mla_sparse_prefill": "q out kv indices topk_length attn_sink max_logits lse sm_scale",
    "mla_prefill": "q k v k_rope cu_seqlens_q cu_seqlens_k indices earlier_out earlier_lse out lse softmax_scale "
    "causal",
    "index_topk": "q weights cache block_table lengths cu_seqlens_q out topk positions",
    "select_topk": "scores lengths out topk",
    "index_append": "cache slots keys power_of_two_scales",
    "mixture": "hidden residual norm router bias padding residual_out routing w1 w1_scales w2 w2_scales shared_w1 "
    "shared_w1_scales shared_w2 shared_w2_scales expert_map out format width group_size shared_format shared_width "
    "shared_group_size epsilon top_k scoring groups top_groups renormalise scale",
    "mla_prepare": "cache q kv kv_norm rope positions slots cache_scale kv_b kv_b_scales absorbed epsilon "
    "index_cache index_q index_key index_norm_weight index_norm_bias index_q_out index_weights index_lengths "
    "index_epsilon interleaved",
    "mla_project_input": "hidden residual norm qkv_a qkv_a_scales key_and_weights residual_out qkv key epsilon "
    "quantise",
    "mla_decode_values": "q q_rope cache block_table lengths q_starts cache_scale max_q_len kv_b kv_b_scales latent "
    "out quantised scales v_width softmax_scale",
    "mla_sparse_values": "q q_rope cache indices kv_b kv_b_scales latent out quantised scales v_width softmax_scale",
    "mla_append": "cache slots kv kv_rope cache_scale",
    "merge_states": "outs lses out lse",
    "gemm": "a b out bias residual epilogue_data scale activation epilogue epilogue_file n group_size permuted",
    "gemm_extended": "a b out bias residual epilogue_data scale activation epilogue epilogue_file n group_size "
    "permuted b_scales a_scales norm_weight norm_residual residual_out norm_out epsilon quantise dtype batched "
    "constant_weights",
    "route": "x router bias table token_ids ids weights top_k scoring groups top_groups renormalise scale "
    "batch_invariant",
    "experts": "x ids weights w1 w1_scales w2 w2_scales shared_w1 shared_w1_scales shared_w2 shared_w2_scales "
    "expert_map out format width group_size shared_format shared_width shared_group_size clamp quantise "
    "batch_invariant",
    "bit_gemm": "a b out product k",
    "pack_bits": "values out",
}


def calls():
    """For each op, a function of its first input that reaches it, and that input."""
    case = Case((9, 3), q_len=2)
    case.cache.nan_to_num_(0)
    cache, rest, indices = case.cache, case.arguments[1:], ints([[[0, 1]] * 2] * 2)
    slots, weights, bits = ints([3, -1]), normal(8, 16), (normal(5, 3) > 0).to(torch.uint8)
    lses = normal(2, 3, 5, dtype=torch.float32)
    expert = ridgeline.ExpertWeights("bf16", normal(4, 128, 64), normal(4, 64, 64))
    options = {"softmax_scale": 0.1, "return_lse": True}

    def append(kv):
        written = cache.clone()
        ridgeline.mla_append(written, slots, kv)
        return written

    k, v, starts = normal(5, 2, 192), normal(5, 2, 128), ints([0, 2, 5])
    ragged = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "k_rope": k[:, 0, 128:], "indices": ints([[0, 1]] * 5)}
    index_q = normal(2, 1, 32, 128).to(torch.float8_e4m3fn).view(torch.uint8)  # opcheck cannot compare fp8.

    def append_keys(keys):
        written = keys.new_zeros((2, 4, 132), dtype=torch.uint8)
        ridgeline.index_append(written, slots, keys)
        return written

    index = append_keys(normal(2, 128)), ints([[0, 1], [1, 0]]), ints([[7], [2]])

    rope, kv_b, norm = normal(4, 64), normal(256, LATENT), normal(128, dtype=torch.float32)
    kv, index_heads, key = normal(2, WIDTH), normal(2, 32, 128), normal(2, 160)

    def prepare(kv_norm):
        q = k[:2, :1].clone()
        for_attention = cache.clone(), q, kv.clone(), kv_norm, rope, slots, slots, None, kv_b, None, True, 1e-6
        return _parts.prepare(*for_attention, index[0].clone(), index_heads, key, norm, norm, *[True] * 3, 1e-6, False)

    block = layers.ExpertsBlock(norm=layers.Norm(normal(64), 1e-6), router=normal(4, 64), routed=expert, top_k=2)
    residual = normal(2, 64)
    projections = residual, normal(64), normal(16, 64), None, normal(8, 64), True, None, None, 1e-6, None

    def values(op, *keys):
        rest = None, True, True, 128, 0.1
        return lambda q: op(q, k[:2, :1, 128:], cache, *keys, kv_b, None, torch.zeros_like(q.detach()), *rest)

    return {
        "mixture": (lambda hidden: block(hidden, residual), normal(2, 64)),
        "mla_prepare": (prepare, normal(LATENT)),
        "mla_project_input": (lambda hidden: _parts.project_input(hidden, *projections), normal(2, 64)),
        "mla_decode_values": (values(_parts.decode_values, *rest[1:], None, None, None), normal(2, 1, LATENT)),
        "mla_sparse_values": (values(_parts.sparse_values, indices[0]), normal(2, 1, LATENT)),
        "mla_prefill": (lambda q: ridgeline.mla_prefill(q, k[..., :128], v, **ragged, **options), normal(5, 2, 192)),
        "index_topk": (
            lambda w: ridgeline.index_topk(index_q, w, *index, topk=3),
            normal(2, 1, 32, dtype=torch.float32),
        ),
        "select_topk": (lambda scores: ridgeline.select_topk(scores, slots, topk=2), lses[:, 0]),
        "index_append": (append_keys, normal(2, 128)),
        "mla_decode": (lambda q: ridgeline.mla_decode(q, *rest, causal=True, **options), case.q),
        "flash_mla_decode": (lambda q: flash_mla.flash_mla_with_kvcache(q, *rest, LATENT, None), case.q),
        "mla_sparse": (lambda q: ridgeline.mla_sparse(q, cache, indices, **options), case.q),
        "flash_mla_sparse_decode": (
            lambda q: flash_mla.flash_mla_with_kvcache(q, *rest, LATENT, None, indices=indices),
            case.q,
        ),
        "flash_mla_sparse_prefill": (
            lambda q: flash_mla.flash_mla_sparse_fwd(q, cache.flatten(0, 1), indices[:, :1], 0.1),
            case.q[:, 0],
        ),
        "mla_append": (append, normal(2, WIDTH)),
        "merge_states": (lambda outs: ridgeline.merge_states(outs, lses), normal(2, 3, 5, 8)),
        "gemm": (lambda a: ridgeline.gemm(a, weights), normal(3, 16)),
        "gemm_extended": (
            lambda a: ridgeline.gemm(a, weights, norm=ridgeline.RmsNorm(weights[0], 1e-6)),
            normal(3, 16),
        ),
        "route": (lambda x: ridgeline.route(x, weights, top_k=2, scoring="softmax", renormalise=False), normal(3, 16)),
        "experts": (lambda x: ridgeline.experts(x, slots[:, None], lses[0, :2, :1], expert), normal(2, 64)),
        "bit_gemm": (lambda a: ridgeline.bit_gemm(a, bits), bits[:2]),
        "pack_bits": (ridgeline.pack_bits, normal(2, 17)),
    }


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "ridgeline":
            self.arguments[operator._opname] = arguments
        return operator(*arguments, **keywords or {})


def recorded(name):
    """The call's results through the dispatcher, the operator's arguments, and the results by the short cut."""
    call, first = calls()[name]
    with Recorder() as recorder:
        results = call(first)
    return results, recorder.arguments[name], call(first)


each_op = pytest.mark.parametrize("name", _native.ops)


@each_op
def test_the_schema_keeps_its_parameters(name):
    recorded(name)  # An operator is registered on first use.
    parameters, pinned = getattr(torch.ops.ridgeline, name).default._schema.arguments, SCHEMAS[name].split()
    assert [each.name for each in parameters[: len(pinned)]] == pinned
    assert all(each.has_default_value() for each in parameters[len(pinned) :])


@each_op
def test_the_short_cut_and_the_operator_agree(name):
    dispatched, arguments, direct = recorded(name)
    assert _native.ops[name].short_cut(*arguments) is not None
    torch.testing.assert_close(dispatched, direct, atol=0, rtol=0, check_stride=True)


@each_op
def test_opcheck(name):
    arguments = recorded(name)[1]
    outcomes = torch.library.opcheck(getattr(torch.ops.ridgeline, name), arguments)
    assert set(outcomes.values()) == {"SUCCESS"}


@each_op
@pytest.mark.parametrize(
    "spoil", [lambda tensor: tensor.to(torch.complex64), lambda tensor: tensor.flatten()[0], lambda tensor: 1]
)
def test_each_wrong_tensor_is_refused_by_name(name, spoil):
    arguments = recorded(name)[1]
    for place, parameter in enumerate(getattr(torch.ops.ridgeline, name).default._schema.arguments[: len(arguments)]):
        if isinstance(arguments[place], torch.Tensor):
            with pytest.raises(ridgeline.InputError, match=f"^{parameter.name} "):
                _native.ops[name].direct(*arguments[:place], spoil(arguments[place]), *arguments[place + 1 :])


WITHOUT_FLOAT_OUTPUTS = {"mla_append", "index_append", "index_topk", "select_topk", "bit_gemm", "pack_bits"}


@pytest.mark.parametrize("name", sorted(set(_native.ops) - WITHOUT_FLOAT_OUTPUTS))
def test_a_backward_pass_fails_instead_of_cutting_the_gradient(name):
    call, first = calls()[name]
    results = call(first.clone().requires_grad_())
    for result in filter(torch.is_floating_point, results) if isinstance(results, tuple) else [results]:
        with pytest.raises(ridgeline.Error, match="has no gradient"):
            result.sum().backward()
