"""Checks, times and searches the tilings of any callable that launches kernels."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch

from ._buffers import TYPES, bounds, decoy, halves, view
from ._errors import Error, InputError
from ._tilings import Tiling, Tilings, name_tilings, text_of
from ._workbench import Message, ask


@dataclass(frozen=True)
class Trial:
    """A tiling with its time, or else with the reason why it failed."""

    params: Tiling
    time_us: float | None
    reason: str | None


@dataclass(frozen=True)
class TuneResult:
    """`checked_against` is "reference", or names the default tiling if there was none."""

    best: Trial
    finalists: list[Trial]
    trials: list[Trial]
    checked_against: str


def _describe(groups: dict[str, Sequence[torch.Tensor]], device: torch.device) -> list[Message]:
    buffers = []
    for (argument, tensors), role in zip(groups.items(), ("in", "inout", "out"), strict=True):
        for index, tensor in enumerate(tensors):
            name = f"{argument}[{index}]"
            if tensor.device != device or not tensor.is_cuda:
                raise InputError(f"{name} is on {tensor.device}; all tensors must be on one CUDA device.")
            if tensor.dtype not in TYPES or not tensor.is_contiguous() or tensor.numel() == 0:
                raise InputError(f"{name} must be contiguous, not empty, and of a real or signed dtype, or uint8.")
            buffers.append({"name": name, "type": TYPES[tensor.dtype], "shape": tensor.shape, "role": role})
    return buffers


def _expected(answer: torch.Tensor | Sequence[torch.Tensor], checked: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    values = [answer] if isinstance(answer, torch.Tensor) else list(answer)
    given, wanted = ([tuple(tensor.shape) for tensor in tensors] for tensors in (values, checked))
    if given != wanted:
        raise InputError(f"reference returns the shapes {given}; it must return those of inouts and outputs, {wanted}.")
    return [value.to(checked[0].device) for value in values]


@torch.no_grad()
def tune(
    launch: Callable[..., object],
    tilings: Tilings,
    reference: Callable[..., torch.Tensor | Sequence[torch.Tensor]] | None,
    *,
    inputs: Sequence[torch.Tensor] = (),
    inouts: Sequence[torch.Tensor] = (),
    outputs: Sequence[torch.Tensor] = (),
    tolerance: float | Mapping[str, float] | None = None,
    budget: int = 100,
    seed: int = 0,
    verbose: bool = False,
) -> TuneResult:
    """Find the fastest tiling for which `launch` agrees with `reference`. See docs/specs.md.

    `launch(*inputs, *inouts, *outputs, **tiling)` gets copies of the tensors, and enqueues its kernels on the current
    stream without allocating or synchronising. `reference(*inputs, *inouts)` returns what inouts and outputs should
    hold. `tilings` maps each name to its values, or lists the tilings; the first is the default. If `reference` is
    None, every tiling must agree with the default.
    """
    given, checked = [*inputs, *inouts], [*inouts, *outputs]
    if not checked:
        raise InputError("there is nothing to check; give outputs or inouts.")
    if budget < 1 or seed < 0:
        raise InputError("budget must be 1 or more, and seed cannot be negative.")
    is_exact = not any(bounds(tolerance))
    device = checked[0].device
    buffers = _describe({"inputs": inputs, "inouts": inouts, "outputs": outputs}, device)
    named = name_tilings(tilings)
    expected = [] if reference is None else _expected(reference(*(tensor.clone() for tensor in given)), checked)
    for index, tensor in enumerate(checked):
        if is_exact and tensor.dtype == torch.int64 and not (expected and expected[index].is_floating_point()):
            buffers[len(inputs) + index] |= {"type": "i32", "shape": (*tensor.shape, 2)}
            expected[index : index + 1] = map(halves, expected[index : index + 1])
    expected = [value.double() for value in expected]

    def write(addresses: Sequence[int], sources: Iterable[torch.Tensor]) -> None:
        torch.cuda.synchronize()
        for address, source in zip(addresses, sources, strict=True):
            view(address, source).copy_(source)
        torch.cuda.synchronize()

    def serve(message: Message) -> None:
        if message["verb"] == "fill":
            write(message["addresses"][: len(given)], map(decoy, given) if message["is_decoy"] else given)
        elif message["verb"] == "expect":
            write(message["addresses"][len(inputs) :], expected)
        elif message["verb"] == "launch":
            tensors = list(map(view, message["addresses"], [*given, *outputs]))
            with torch.cuda.stream(torch.cuda.ExternalStream(message["stream"])):
                launch(*tensors, **named[message["tiling"]])
        elif verbose:
            print(message["line"], file=sys.stderr)

    request = {
        "name": getattr(launch, "__name__", "launch"),
        "tilings": list(named),
        "buffers": buffers,
        "has_reference": reference is not None,
        "device": device.index,
        "tolerance": dict(tolerance) if isinstance(tolerance, Mapping) else tolerance,
        "budget": budget,
        "seed": seed,
    }
    with torch.cuda.device(device):
        report = ask("tune", request, serve)
    if report["status"] != "ok":
        raise Error(report["reason"])
    finalists, trials = (
        [Trial(named[text_of(trial["params"])], trial["time_us"], trial["reason"]) for trial in report[key]]
        for key in ("finalists", "trials")
    )
    return TuneResult(finalists[0], finalists, trials, report["checked_against"])
