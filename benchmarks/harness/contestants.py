"""Ridgeline and its peers on dense workloads."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from .contest import Entrant, optional_module
from .inputs import Format, Inputs, Problem
from .timing import Call
from .workloads import LATENT, ROPE, Workload

# Does the work that a server does once a step for all layers, and returns the call to time.
Setup = Callable[[Inputs], Call]

# vLLM's wheel holds its own fork of FlashMLA, and FlashAttention-3.
FLASHMLAS = {"FlashMLA": "flash_mla", "vLLM's FlashMLA": "vllm.third_party.flashmla.flash_mla_interface"}
FA3 = "vllm.vllm_flash_attn"
FA3_SPLITS = (0, 1, 16, 32)
FLASHINFER = "flashinfer.mla"
_FLASHINFER_WORKSPACE_BYTES = 128 << 20
_FORMATS = {"fp8": Format("fp8"), "fp8-q": Format("fp8", e4m3_q=True), "v32": Format("v32")}


@dataclass(frozen=True)
class Contestant:
    """Its time is that of the best of its settings."""

    name: str
    settings: dict[str, Setup]
    stored_as: Format = field(default_factory=Format)
    page_size: int = 64


def _ridgeline(inputs: Inputs, batch_invariant: bool) -> Call:
    return partial(
        import_module("ridgeline").mla_decode,
        inputs.q,
        inputs.cache,
        inputs.table,
        inputs.lengths,
        softmax_scale=inputs.q.shape[-1] ** -0.5,
        causal=True,
        q_scale=inputs.q_scale,
        cache_scale=inputs.cache_scale,
        batch_invariant=batch_invariant,
    )


def ridgeline_contestant(name: str = "ridgeline") -> Contestant:
    """Ridgeline as it comes, or with the options that `name` joins with "+", such as "fp8+page16"."""
    stored_as, page_size, batch_invariant = Format(), 64, False
    for option in name.split("+") if name != "ridgeline" else ():
        if option in _FORMATS:
            stored_as = _FORMATS[option]
        elif option == "invariant":
            batch_invariant = True
        elif page := re.fullmatch(r"page([1-9]\d{0,5})", option):
            page_size = int(page[1])
        else:
            raise ValueError(f"{option!r} is no option; use pageN, {', '.join(_FORMATS)} or invariant")
    return Contestant(name, {"": partial(_ridgeline, batch_invariant=batch_invariant)}, stored_as, page_size)


def _flashmla(module: ModuleType, inputs: Inputs) -> Call:
    _, q_len, heads, _ = inputs.q.shape
    metadata = module.get_mla_metadata(inputs.lengths, q_len * heads, 1)
    call = partial(
        module.flash_mla_with_kvcache,
        inputs.q,
        inputs.cache,
        inputs.table,
        inputs.lengths,
        LATENT,
        *metadata,
        causal=True,
    )
    call()  # The first call computes the schedule.
    return lambda: call()[0]


def fa3_call(module: ModuleType, splits: int, q: Tensor, pages: Tensor, table: Tensor, lengths: Tensor) -> Call:
    batch, q_len, heads, _ = q.shape
    longest, starts = int(lengths.max()), torch.arange(batch + 1, dtype=torch.int32) * q_len
    options = {
        "cu_seqlens_q": starts,
        "max_seqlen_q": q_len,
        "max_seqlen_k": longest,
        "causal": True,
        "num_splits": splits,
    }
    sizes = {"num_heads_q": heads, "num_heads_kv": 1, "headdim": ROPE, "headdim_v": LATENT, "page_size": pages.shape[1]}
    metadata = module.get_scheduler_metadata(batch_size=batch, cache_seqlens=lengths, **sizes, **options)
    tokens = q.flatten(0, 1)
    return partial(
        module.flash_attn_varlen_func,
        q=tokens[..., LATENT:],
        k=pages[..., LATENT:],
        v=pages[..., :LATENT],
        q_v=tokens[..., :LATENT],
        seqused_k=lengths,
        block_table=table,
        softmax_scale=q.shape[-1] ** -0.5,
        fa_version=3,
        scheduler_metadata=metadata,
        **options,
    )


def _fa3(module: ModuleType, splits: int, inputs: Inputs) -> Call:
    return fa3_call(module, splits, inputs.q, inputs.cache, inputs.table, inputs.lengths)


def _flashinfer(module: ModuleType, backend: str, inputs: Inputs) -> Call:
    batch, q_len, heads, width = inputs.q.shape
    page_size = inputs.cache.shape[1]
    pages = (inputs.lengths + page_size - 1) // page_size
    metadata = module.MLAPlanMetadata.csr(
        qo_indptr=torch.arange(batch + 1, dtype=torch.int32) * q_len,
        kv_indptr=torch.nn.functional.pad(pages.cumsum(0), (1, 0)).int(),
        kv_indices=inputs.table[torch.arange(inputs.table.shape[1]) < pages[:, None]],
        kv_len_arr=inputs.lengths,
    )
    workspace = torch.empty(_FLASHINFER_WORKSPACE_BYTES, dtype=torch.uint8)
    sizes = {"num_heads": heads, "head_dim_ckv": LATENT, "head_dim_kpe": ROPE, "page_size": page_size}
    types = {"q_data_type": inputs.q.dtype, "kv_data_type": inputs.cache.dtype}
    with torch.device("cpu"):  # It pins buffers that it makes on the default device.
        wrapper = module.BatchMLAPagedAttentionWrapper(workspace, backend=backend)
        wrapper.plan(metadata=metadata, causal=True, sm_scale=width**-0.5, **sizes, **types)
    return partial(wrapper.run, query=inputs.q.flatten(0, 1), kv_cache=inputs.cache.squeeze(2))


def importable_peers() -> list[Contestant]:
    peers = []
    for name, path in FLASHMLAS.items():
        if module := optional_module(path):
            peers.append(Contestant(name, {"": partial(_flashmla, module)}))
    if module := optional_module(FA3):
        peers.append(Contestant("FA3", {f"num_splits={n}": partial(_fa3, module, n) for n in FA3_SPLITS}))
    if module := optional_module(FLASHINFER):
        peers.append(Contestant("FlashInfer", {name: partial(_flashinfer, module, name) for name in ("fa2", "fa3")}))
    return peers


def entrants(workload: Workload, contestants: Sequence[Contestant], table_tokens: int) -> list[Entrant]:
    @cache
    def problem(stored_as: Format) -> Problem:
        return Problem(workload, stored_as)

    @cache
    def copies(stored_as: Format, page_size: int) -> list[Inputs]:
        return problem(stored_as).paged_copies(page_size, table_tokens)

    def entrant(contestant: Contestant) -> Entrant:
        def calls(setup: Setup) -> list[Call]:
            return [setup(inputs) for inputs in copies(contestant.stored_as, contestant.page_size)]

        settings = {setting: partial(calls, setup) for setting, setup in contestant.settings.items()}
        return Entrant(contestant.name, settings, lambda out: problem(contestant.stored_as).expected.judge(out))

    return [entrant(contestant) for contestant in contestants]
