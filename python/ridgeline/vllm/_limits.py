"""What the backends can serve."""

from collections.abc import Collection, Mapping, Sequence

from .._errors import InputError, NoDeviceError

HOPPER = (9, 0)
# vLLM's names for a cache of e4m3 with one scale. Sparse attention takes DeepSeek's layout in its place.
PLAIN_FP8 = ("fp8", "fp8_e4m3")


def require_hopper(capability: Sequence[int]) -> None:
    if tuple(capability) != HOPPER:
        raise NoDeviceError(f"The GPU has compute capability {tuple(capability)}; Ridgeline needs {HOPPER}, a Hopper.")


def require_plain_layer(backend: str, layer: Mapping[str, object], widths: Collection[tuple[int, int]]) -> None:
    """Refuse what vLLM's selector does not see, and its base classes would silently drop."""
    way_out = "Choose another attention backend."
    for name in ("alibi_slopes", "sliding_window", "logits_soft_cap"):
        if layer[name]:
            raise InputError(f"{name} is {layer[name]}; {backend} takes none. {way_out}")
    latent, rope = layer["kv_lora_rank"], layer["qk_rope_head_dim"]
    if (latent, rope) not in widths:
        allowed = " or ".join(f"{pair[0]}/{pair[1]}" for pair in widths)
        raise InputError(f"kv_lora_rank/qk_rope_head_dim is {latent}/{rope}; {backend} takes {allowed}. {way_out}")
