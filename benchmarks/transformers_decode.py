"""Decode speed and peak memory of a transformers DeepSeek V3, as it comes and after ridgeline.hf.absorb.

The model has random weights, V3's attention and dense MLP, and few layers. Its cache is filled with random latents.
"""

import argparse
import copy
import time

import torch
from transformers import AutoModelForCausalLM, DeepseekV3Config, DynamicCache

from harness.gpu import require_gpu
from harness.table import Cells, Table, add_out_flag
from ridgeline.hf import absorb

_WARM_STEPS = 2
_GIB = 1 << 30


def _filled_cache(config: DeepseekV3Config, batch: int, context: int) -> DynamicCache:
    cache = DynamicCache(config=config)
    for layer in range(config.num_hidden_layers):
        latent, rope = (
            torch.randn(batch, 1, context, width, dtype=torch.bfloat16, device="cuda")
            for width in (config.kv_lora_rank, config.qk_rope_head_dim)
        )
        cache.update(latent, rope, layer)
    return cache


@torch.no_grad()
def _measure(
    model: torch.nn.Module, config: DeepseekV3Config, batch: int, context: int, steps: int
) -> tuple[float, float]:
    """Tokens a second and peak GiB, or zeros if memory runs out."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    cache = _filled_cache(config, batch, context)
    tokens = torch.zeros(batch, 1, dtype=torch.int64, device="cuda")

    def decode(count: int) -> float:
        nonlocal tokens
        start = time.perf_counter()
        for _ in range(count):
            tokens = model(tokens, past_key_values=cache).logits.argmax(-1)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    try:
        decode(_WARM_STEPS)
        return batch * steps / decode(steps), torch.cuda.max_memory_allocated() / _GIB
    except torch.OutOfMemoryError:
        return 0, 0


def _cells(speed: float, peak: float) -> Cells:
    return [f"{speed:,.0f}", f"{peak:.1f}"] if speed else ["-", "out of memory"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contexts", type=int, nargs="+", default=[4096, 32768])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--steps", type=int, default=12)
    add_out_flag(parser)
    arguments = parser.parse_args()
    card, versions = require_gpu()

    layers = arguments.layers
    config = DeepseekV3Config(num_hidden_layers=layers, first_k_dense_replace=layers, max_position_embeddings=163_840)
    with torch.device("cuda"):
        stock = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    weights = {id(parameter): parameter for parameter in stock.parameters()}
    absorbed = absorb(copy.deepcopy(stock, weights))

    weight_gib = sum(parameter.nbytes for parameter in stock.parameters()) / _GIB
    caption = f"{card}, {versions}; {layers} layers, whose {weight_gib:.1f} GiB of weights count towards the peaks."
    header = ["context", "batch", "stock tokens/s", "stock peak GiB", "Ridgeline tokens/s", "Ridgeline peak GiB"]
    rows = []
    for context in arguments.contexts:
        for batch in arguments.batches:
            problem = (config, batch, context, arguments.steps)
            theirs = []
            for cudnn in (True, False):  # cuDNN's attention may plan anew for each length, so take the faster way.
                torch.backends.cuda.enable_cudnn_sdp(cudnn)
                theirs.append(_measure(stock, *problem))
            ours = _measure(absorbed, *problem)
            rows.append([f"{context:,}", str(batch), *_cells(*max(theirs)), *_cells(*ours)])
    Table(caption, header, rows).show_and_save(arguments.out / "transformers_decode.json")


if __name__ == "__main__":
    main()
