"""Shard each request's context across ranks, and join the parts with merge_states.

    torchrun --nproc-per-node 2 examples/context_parallel.py

Rank r keeps tokens r, r + world_size, and so on. Ranks with a GPU each talk through NCCL, and others through gloo.
"""

import argparse
import math
import os
import sys

import torch
import torch.distributed as dist
from torch import Tensor

import ridgeline

HEADS, WIDTH, LATENT, PAGE_SIZE = 16, 576, 512, 64
SOFTMAX_SCALE = WIDTH**-0.5  # It suits these random inputs. A model has its own.
ROW_ERROR_LIMIT = 6e-3  # Parts are rounded to bf16, and so is their sum.


def paged(contexts: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The cache, page table and lengths that hold `contexts`."""
    device = contexts[0].device
    width = max(1, *(math.ceil(len(tokens) / PAGE_SIZE) for tokens in contexts))
    cache = contexts[0].new_empty(len(contexts) * width, PAGE_SIZE, WIDTH)
    for request, tokens in enumerate(contexts):
        ridgeline.mla_append(cache, request * width * PAGE_SIZE + torch.arange(len(tokens), device=device), tokens)
    table = torch.arange(len(cache), dtype=torch.int32, device=device).view(-1, width)
    return cache, table, torch.tensor([len(tokens) for tokens in contexts], dtype=torch.int32, device=device)


def gather(part: Tensor) -> Tensor:
    """Every rank's `part`, stacked."""
    sent = part if dist.get_backend() == "nccl" else part.cpu()
    parts = sent.new_empty(dist.get_world_size(), *sent.shape)
    dist.all_gather(list(parts), sent)
    return parts.to(part.device)


def decode_sharded(q: Tensor, contexts: list[Tensor]) -> Tensor:
    rank, world_size = dist.get_rank(), dist.get_world_size()
    total_lengths = torch.tensor([len(tokens) for tokens in contexts], dtype=torch.int32, device=q.device)
    shard = ridgeline.ContextShard(rank, world_size, total_lengths)
    local = paged([tokens[rank::world_size] for tokens in contexts])
    out, lse = ridgeline.mla_decode(q, *local, softmax_scale=SOFTMAX_SCALE, causal=True, shard=shard, return_lse=True)
    return ridgeline.merge_states(gather(out), gather(lse))[0]


def decode_exactly(q: Tensor, tokens: Tensor) -> Tensor:
    """One request over its whole context, in float64."""
    seen = [tokens[: max(0, len(tokens) - hidden)].double() for hidden in reversed(range(len(q)))]
    rows = [(row.double() @ keys.T * SOFTMAX_SCALE).softmax(-1) @ keys for row, keys in zip(q, seen, strict=True)]
    return torch.stack(rows)[..., :LATENT]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--q-len", type=int, default=3)
    parser.add_argument("--lengths", type=int, nargs="+", default=[5000, 130, 4, 1, 0])
    arguments = parser.parse_args()
    if "LOCAL_RANK" not in os.environ or not torch.cuda.is_available():
        parser.error("start this with torchrun, on a machine with a GPU")

    gpus = torch.cuda.device_count()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")

    torch.manual_seed(0)  # Every rank makes the same problem, so that each can check the result.
    q = torch.randn(len(arguments.lengths), arguments.q_len, HEADS, WIDTH).to("cuda", torch.bfloat16)
    contexts = [torch.randn(length, WIDTH).to("cuda", torch.bfloat16) for length in arguments.lengths]

    out = decode_sharded(q, contexts)
    expected = torch.stack([decode_exactly(*request) for request in zip(q, contexts, strict=True)])
    error = float(((out - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-30)).max())
    print(f"rank {dist.get_rank()} ({dist.get_backend()}): the worst row has a relative error of {error:.1e}")
    dist.destroy_process_group()
    return 0 if error <= ROW_ERROR_LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
