"""vLLM's load format "random". Its dummy weights are so small that all tokens take the same experts."""

import math
import re
import zlib
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FP8_SPREAD = 64
# A model with more layers repeats their experts, so that two engines fit on one card. No cache holds that much.
_DISTINCT_LAYERS = 8
_LEAST_SHARED_BYTES = 1 << 28


class RepeatingExperts(TorchFunctionMode):
    """A new, large stack of fp8 matrices is the one that was made `_DISTINCT_LAYERS` of its shape earlier."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], deque[object]] = defaultdict(lambda: deque(maxlen=_DISTINCT_LAYERS))

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        is_stack = func is torch.empty and kwargs.get("dtype") == torch.float8_e4m3fn and len(args) == 3
        if not is_stack or math.prod(args) < _LEAST_SHARED_BYTES:
            return func(*args, **kwargs)
        own = self._made[args]
        own.append(own[0] if len(own) == _DISTINCT_LAYERS else func(*args, **kwargs))
        return own[-1]


def fill(model: torch.nn.Module, layers: int) -> None:
    """Each product keeps its input's size. Deep models' layers each add less, so that rounding grows no further."""
    share = min(1, _DISTINCT_LAYERS / layers) ** 0.5
    for name, parameter in {each.data_ptr(): (name, each) for name, each in model.named_parameters()}.values():
        weight, generator = parameter.data, torch.Generator(parameter.device).manual_seed(zlib.crc32(name.encode()))
        if weight.dim() < 2:
            weight.fill_(0 if name.endswith("bias") else 1)
        elif "scale" in name:
            is_last = re.search(r"o_proj|down_proj|w2_", name)
            weight.fill_((128 * weight.shape[-1]) ** -0.5 / _FP8_SPREAD * (share if is_last else 1))
        else:
            spread = _FP8_SPREAD if weight.element_size() == 1 else 1 if "embed" in name else weight.shape[-1] ** -0.5
            for part in weight.split(16) if weight.dim() == 3 else [weight]:
                part.copy_(torch.randn(part.shape, device=part.device, generator=generator).clamp_(-6, 6) * spread)


def register() -> None:
    from vllm.model_executor.model_loader import register_model_loader
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    def load_weights(loader: object, model: torch.nn.Module, model_config: Any) -> None:  # noqa: ANN401
        fill(model, max(model_config.hf_config.num_hidden_layers, 1))

    def create_model(*arguments: object, **options: object) -> object:
        with RepeatingExperts():
            return DummyModelLoader.create_model(*arguments, **options)

    methods = {"create_model": create_model, "load_weights": load_weights}
    register_model_loader("random")(type("RandomLoader", (DummyModelLoader,), methods))
