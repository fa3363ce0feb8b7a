"""`ridgeline.int4.Linear`: 4-bit weights behind the interface of `torch.nn.Linear`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._errors import InputError
from ._gemm import Int4Weight, gemm
from ._int4_weight import DTYPES, LAYOUT_VERSION, ReadOnly, cast, dequantise, stored_group_size

# No kernel takes these, so they multiply by dequantised weights.
_WIDE_DTYPES = (torch.float32, torch.float64)


class _Product(torch.autograd.Function):
    """The kernel's product, with gradients for the input and the bias. Only the packed weights are kept for them."""

    @staticmethod
    def forward(context: Any, x: Tensor, bias: Tensor | None, data: Tensor, facts: tuple[Any, ...]) -> Tensor:  # noqa: ANN401
        context.save_for_backward(data)
        context.facts = facts
        return gemm(x, Int4Weight(data, *facts), bias=bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        weight = Int4Weight(context.saved_tensors[0], *context.facts)
        of_x = grad @ dequantise(weight) if context.needs_input_grad[0] else None
        of_bias = grad.sum_to_size(weight.n) if context.needs_input_grad[1] else None
        return of_x, of_bias, None, None


def _needs_pytorchs_product(x: Tensor) -> bool:
    """vmap, forward-mode gradients and nested tensors work only with PyTorch's own operations."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0 or x.is_nested


def _linear(x: Tensor, weight: Int4Weight, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    if not isinstance(x, Tensor):
        raise InputError("input must be a tensor.")
    if torch._C._is_any_autocast_enabled() and x.is_floating_point() and torch.float64 not in (x.dtype, dtype):
        device = x.device.type
        if device != "meta" and torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
            x, bias = x.to(dtype), None if bias is None else bias.to(dtype)
            weight = cast(weight, dtype, check=False) if dtype in DTYPES else weight
    if x.dtype is not dtype or x.dim() == 0 or x.size(-1) != weight.k:
        raise InputError(f"input is {x.dtype} {list(x.shape)}; the layer takes {dtype} [..., {weight.k}].")
    if weight.data.is_meta and not x.is_meta:
        raise InputError(f"input is on {x.device}, and the layer on the meta device. Load its state with assign=True.")
    if dtype is not weight.dtype or _needs_pytorchs_product(x):
        return torch.nn.functional.linear(x, dequantise(weight).to(dtype), bias)
    if torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad)):
        return _Product.apply(x.contiguous(), bias, weight.data, tuple(weight)[1:])
    return gemm(x.contiguous(), weight, bias=bias)


torch.fx.wrap("_linear")


def _facts(weight: Int4Weight) -> Tensor:
    """What a state needs besides the words. It is a tensor so that safetensors can hold it."""
    facts = (weight.n, weight.k, weight.group_size, DTYPES.index(weight.dtype), weight.permuted)
    return torch.tensor([LAYOUT_VERSION, *facts], device="cpu")


class Linear(torch.nn.Module):
    """Takes the place of a `torch.nn.Linear` whose weight is frozen."""

    packed: Tensor
    bias: Tensor | None
    # Set while the layer is cast to one of `_WIDE_DTYPES`. `_dtype` is always that of the packed scales.
    _wide_dtype: torch.dtype | None = None

    def __init__(self, weight: Int4Weight, bias: Tensor | None = None) -> None:
        super().__init__()
        if not isinstance(weight, Int4Weight):
            raise InputError("weight must be what ridgeline.int4.pack returns.")
        if bias is not None and bias.shape != (weight.n,):
            raise InputError(f"bias has shape {list(bias.shape)}; it must be [{weight.n}].")
        self.out_features, self.in_features, self.group_size = weight.n, weight.k, weight.group_size
        self._permuted, self._dtype = weight.permuted, weight.dtype
        self.register_buffer("packed", weight.data)
        if bias is not None:
            bias = bias.detach().to(weight.data.device, weight.dtype, copy=True)
        self.register_parameter("bias", None if bias is None else torch.nn.Parameter(bias, requires_grad=False))

    @property
    def int4_weight(self) -> Int4Weight:
        """For `ridgeline.gemm`, which can fuse more."""
        return Int4Weight(
            self.packed, self.out_features, self.in_features, self.group_size, self._permuted, self._dtype
        )

    @property
    def weight(self) -> Tensor:
        """The weights `[out_features, in_features]`, dequantised on every use. Writing to them raises an error."""
        if torch.compiler.is_compiling():
            return dequantise(self.int4_weight).to(self._input_dtype)
        # A tensor that is made in inference mode has no version to show a write.
        with torch.inference_mode(False):
            return dequantise(self.int4_weight).to(self._input_dtype).as_subclass(ReadOnly)

    @property
    def _input_dtype(self) -> torch.dtype:
        return self._wide_dtype or self._dtype

    def forward(self, input: Tensor) -> Tensor:
        return _linear(input, self.int4_weight, self.bias, self._input_dtype)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}, "
            f"group_size={self.group_size}, dtype={self._input_dtype}"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Linear":
        """Every cast and move comes here. What `fn` does to an empty tensor shows which it is."""
        source = self.packed.device
        target = fn(torch.empty(0, dtype=self._input_dtype, device=source))
        if target.dtype not in DTYPES + _WIDE_DTYPES:
            raise InputError(f"An int4.Linear cannot be cast to {target.dtype}, only to a float of 16 bits or more.")
        wide = target.dtype in _WIDE_DTYPES
        weight = self.int4_weight if wide else cast(self.int4_weight, target.dtype)
        # Module.type would convert the words as if they were numbers.
        keeps_words = fn(torch.empty(0, dtype=torch.int32, device=source)).dtype is torch.int32
        packed = fn(weight.data) if keeps_words else weight.data.to(target.device)
        if source.type == "meta":
            # After to_empty, stray words could send the kernel's reads of the input out of bounds.
            packed.zero_()
        super()._apply(lambda tensor: packed if tensor is self.packed else fn(tensor), recurse)  # type: ignore[no-untyped-call]
        self._dtype, self._wide_dtype = weight.dtype, target.dtype if wide else None
        return self

    def get_extra_state(self) -> Tensor:
        return _facts(self.int4_weight)

    def set_extra_state(self, state: Tensor) -> None:
        _, _, _, self.group_size, dtype, permuted = state.tolist()
        self._dtype, self._permuted = DTYPES[dtype], bool(permuted)

    def _stored_weight(self, prefix: str, packed: Tensor | None, facts: Tensor | None) -> Int4Weight:
        if packed is None or facts is None:
            raise InputError(f"The state must have both {prefix}packed and {prefix}_extra_state, or neither.")
        if packed.dtype is not torch.int32 or facts.dtype is not torch.int64 or facts.shape != (6,):
            raise InputError(f"{prefix}packed and {prefix}_extra_state must be the integers that state_dict gave.")
        version, n, k, group_size, dtype, permuted = facts.tolist()
        stored = (version, n, k, stored_group_size(group_size), packed.shape)
        own = (LAYOUT_VERSION, self.out_features, self.in_features, stored_group_size(self.group_size))
        if stored != (*own, self.packed.shape) or dtype not in range(len(DTYPES)):
            raise InputError(
                f"{prefix}packed has layout {version}, in_features={k}, out_features={n} and group_size={group_size}; "
                f"the layer has layout {LAYOUT_VERSION}, {self.extra_repr()}. Pack the checkpoint again."
            )
        return Int4Weight(packed, n, k, group_size, bool(permuted), DTYPES[dtype])

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any) -> None:  # noqa: ANN401
        """As in `torch.nn.Linear`, the state is cast to the layer's dtype, unless it is assigned."""
        packed, facts, bias = (state.get(prefix + name) for name in ("packed", "_extra_state", "bias"))
        if packed is not None or facts is not None:
            weight = self._stored_weight(prefix, packed, facts)
            dtype = self._input_dtype
            if metadata.get("assign_to_params_buffers"):
                dtype = self._wide_dtype or weight.dtype if bias is None else bias.dtype
            weight = cast(weight, dtype) if dtype in DTYPES else weight
            self._wide_dtype = None if dtype in DTYPES else dtype
            state = state | {f"{prefix}packed": weight.data, f"{prefix}_extra_state": _facts(weight)}
        super()._load_from_state_dict(state, prefix, metadata, *rest)
