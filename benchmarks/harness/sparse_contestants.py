"""Ridgeline and its peers on sparse workloads. Ridgeline takes FlashMLA's own calls, and returns all that they do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from types import ModuleType

import torch

from .contest import Entrant, optional_module
from .contestants import FA3, FA3_SPLITS, FLASHINFER, FLASHMLAS, fa3_call
from .results import OURS
from .sparse_inputs import SparseInputs, SparseProblem
from .sparse_workloads import LAYOUTS, SparseWorkload
from .timing import Call
from .workloads import LATENT

# Does the work that a server does once a step for all layers, and returns the call to time.
Setup = Callable[[SparseInputs], Call]
# A peer's settings for a workload: none if it cannot run that.
Peer = Callable[[SparseWorkload], dict[str, Setup]]

_FLASHMLA_HEADS = 64
_FLASHINFER_QUERIES = 64


def _flashmla_call(module: ModuleType, prefill: bool, inputs: SparseInputs, **options: str) -> Call:
    q, indices = inputs.q, inputs.indices
    if prefill:
        tensors = (q.flatten(0, 1), inputs.cache.flatten(0, 1), indices.flatten(0, 1).unsqueeze(1))
        call = partial(module.flash_mla_sparse_fwd, *tensors, q.shape[-1] ** -0.5)
    else:
        arguments = (q, inputs.cache, None, None, LATENT, *module.get_mla_metadata())
        call = partial(module.flash_mla_with_kvcache, *arguments, is_fp8_kvcache=True, indices=indices, **options)
    call()  # The first call computes the schedule.
    return lambda: call()[0]


def _flashmla(module: ModuleType, workload: SparseWorkload) -> dict[str, Setup]:
    # It decodes only quantised caches, so a server sends a bf16 one through its prefill.
    prefill = workload.cache == "bf16"

    def padded(inputs: SparseInputs) -> Call:
        q = torch.nn.functional.pad(inputs.q, (0, 0, 0, -workload.heads % _FLASHMLA_HEADS))
        return _flashmla_call(module, prefill, replace(inputs, q=q))

    settings: dict[str, Setup] = {"padded": padded}
    if prefill and workload.heads % _FLASHMLA_HEADS and module.__name__.startswith("vllm."):
        settings["unpadded"] = partial(_flashmla_call, module, prefill)
    return settings if workload.cache in ("bf16", "v3.2", "v4") else {}


def _fa3(module: ModuleType, workload: SparseWorkload) -> dict[str, Setup]:
    def setup(splits: int, inputs: SparseInputs) -> Call:
        table = inputs.indices.flatten(0, 1)
        lengths = table.new_full((len(table),), workload.topk)
        pages = inputs.cache.flatten(0, 1).unsqueeze(1)
        return fa3_call(module, splits, inputs.q.flatten(0, 1).unsqueeze(1), pages, table, lengths)

    # A prompt fills the card as it is, and its splits would take gigabytes.
    choices = (0, 1) if workload.prefill else FA3_SPLITS
    return {f"num_splits={splits}": partial(setup, splits) for splits in choices if workload.cache == "bf16"}


def _flashinfer(module: ModuleType, workload: SparseWorkload) -> dict[str, Setup]:
    def setup(inputs: SparseInputs) -> Call:
        size = module.get_sparse_mla_sm90_workspace_size_bytes(workload.batch, workload.q_len)
        lengths = inputs.indices.new_full((workload.batch,), workload.topk)
        tensors = (inputs.q, inputs.cache.squeeze(2), inputs.indices, lengths, torch.empty(size, dtype=torch.uint8))
        return partial(module.sparse_mla_decode_sm90, *tensors, sm_scale=workload.width**-0.5, backend="specialized")

    is_its_shape = (workload.cache, workload.heads, workload.topk) == ("v3.2", 8, 2048)
    return {"": setup} if is_its_shape and workload.batch * workload.q_len <= _FLASHINFER_QUERIES else {}


def importable_peers() -> dict[str, Peer]:
    peers: dict[str, Peer] = {}
    for name, path in FLASHMLAS.items():
        if module := optional_module(path):
            peers[name] = partial(_flashmla, module)
    if module := optional_module(FA3):
        peers["FA3"] = partial(_fa3, module)
    if module := optional_module(FLASHINFER):
        peers["FlashInfer"] = partial(_flashinfer, module)
    return peers


def _name(layout: str) -> str:
    return "plain" if layout == "bf16" else layout


def _own_call(layout: str, batch_invariant: bool, inputs: SparseInputs) -> Call:
    sparse = import_module("ridgeline").mla_sparse
    options = {"softmax_scale": inputs.q.shape[-1] ** -0.5, "layout": _name(layout), "batch_invariant": batch_invariant}
    return partial(sparse, inputs.q, inputs.cache, inputs.indices, **options)


def entrants(workload: SparseWorkload, peers: dict[str, Peer], variants: Sequence[str]) -> list[Entrant]:
    @cache
    def problem(layout: str) -> SparseProblem:
        return SparseProblem(replace(workload, cache=layout))

    def entrant(name: str, settings: dict[str, Setup], layout: str = workload.cache) -> Entrant:
        def calls(setup: Setup) -> list[Call]:
            return [setup(inputs) for inputs in problem(layout).copies]

        bound = {setting: partial(calls, setup) for setting, setup in settings.items()}
        return Entrant(name, bound, lambda out: problem(layout).judge(out))

    def drop_in(layout: str) -> dict[str, Setup]:
        prefill = workload.prefill and layout == "bf16"  # FlashMLA's prefill call has no pages.
        return {"": partial(_flashmla_call, import_module("ridgeline.flash_mla"), prefill, kv_format=_name(layout))}

    return [
        entrant(OURS, drop_in(workload.cache)),
        *(entrant(name, peer(workload)) for name, peer in peers.items()),
        *(
            entrant(name, drop_in(name), name)
            if name in LAYOUTS
            else entrant(name, {"": partial(_own_call, workload.cache, name == "invariant")})
            for name in variants
        ),
    ]
