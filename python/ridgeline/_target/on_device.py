"""A file on a device: its inputs, reference and launches, in the workbench's buffers."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import torch
from torch.utils._pytree import tree_map

from .._buffers import decoy, halves, view
from .._errors import Error, InputError
from .._workbench import Message
from . import default_stream, languages, posing
from .definition import load
from .errors import as_input_error, traceback_of
from .layout import Arguments, form_of, is_buffer, is_packed, new_tensors, span_of, tensors_in, within

_EMULATOR = "Emulated Hopper"


def start_device(request: Message, card: Message, cleanup: ExitStack) -> None:
    if card["name"] == _EMULATOR:
        posing.pose_as(card, emulates=True)
        languages.emulate(card, request["emulator"], cleanup.enter_context(TemporaryDirectory()))
    elif not torch.cuda.is_available():
        raise InputError(f"PyTorch {torch.__version__} cannot use this machine's GPU; install a build that can.")


class OnDevice:
    def __init__(self, request: Message, description: Message, card: Message, cleanup: ExitStack) -> None:
        self._is_emulated = card["name"] == _EMULATOR
        start_device(request, card, cleanup)
        torch.set_grad_enabled(False)
        self._shows_tracebacks = not request["is_worker"]
        self._buffers: list[Message] = description["buffers"]
        self._guesses_dtypes: bool = description["guesses_dtypes"]
        self._file = load(request["path"], request["settings"])
        self._seed: int | None = None
        self._arguments = Arguments([], [], [])
        # By the buffers' addresses, the outputs that the last launch on them has allocated, each with its buffer.
        self._allocated: dict[tuple[int, ...], list[tuple[torch.Tensor, int]]] = {}
        # Those of all captured launches. A graph needs them, and should write to other memory at each launch.
        self._captured: list[object] = []

    def fill(self, seed: int | None, addresses: Sequence[int]) -> None:
        """Without a seed, the last inputs are changed into others."""
        if seed is not None and seed != self._seed:
            self._arguments, self._seed = Arguments.make(self._file, seed), seed
            self._require_described()
        for address, tensor in zip(addresses, tensors_in(self._arguments.read), strict=False):
            span = span_of(tensor)
            view(address, span).copy_(decoy(span) if seed is None else span)
        torch.cuda.synchronize()

    def reference(self, addresses: Sequence[int]) -> None:
        copies = tree_map(lambda value: value.clone() if is_buffer(value) else value, self._arguments.read)
        values = tensors_in(self._file.expect(copies))
        checked = [index for index, buffer in enumerate(self._buffers) if buffer["role"] != "in"]
        given = [str(list(value.shape)) for value in values]
        wanted = [self._buffers[index]["form"].partition(" ")[2] for index in checked]
        if given != wanted:
            raise InputError(f"it returns the shapes {', '.join(given) or 'of no tensor'}, not {', '.join(wanted)}")
        read = tensors_in(self._arguments.read)
        for index, value in zip(checked, values, strict=True):
            expected = self._expected(self._buffers[index], value.cuda(), read[index] if index < len(read) else None)
            view(addresses[index], expected).copy_(expected)
        torch.cuda.synchronize()

    def launch(self, addresses: Sequence[int], tiling: Message | None, stream: int, is_captured: bool) -> None:
        """Without a tiling, it launches the reference."""
        if not is_captured:  # No graph is replayed after an ordinary launch.
            self._allocated.clear()
            self._captured.clear()
        allocated: list[tuple[torch.Tensor, int]] = []
        places = iter(zip(addresses, self._buffers, strict=True))

        def place(value: object) -> object:
            if not isinstance(value, torch.Tensor) or not is_buffer(value):
                return value
            address, buffer = next(places)
            if buffer["role"] != "out" or is_packed(value):
                return within(view(address, span_of(value)), value)
            allocated.append((within(torch.empty_like(span_of(value)), value), address))
            return allocated[-1][0]

        with default_stream.current(stream, self._is_emulated):
            values = tree_map(place, self._arguments.values)
            if tiling is None:
                assert self._file.reference is not None
                self._captured.append(self._file.reference(*values[: len(self._arguments.read)]))
                return
            try:
                returned = new_tensors(self._file.call(values, tiling), values)
            except Exception as error:
                if isinstance(error, Error) or posing.has_faulted():
                    raise
                if self._is_emulated:  # The same launch has been rehearsed, so the kernel is not to blame.
                    raise as_input_error(error, "on the emulator, launch") from None
                if self._shows_tracebacks:
                    print(traceback_of(error), end="", file=sys.stderr)
                raise
        rest = list(places)
        given, wanted = list(map(form_of, returned)), [buffer["form"] for _, buffer in rest]
        if given != wanted:
            raise self._other_outputs(given, wanted)
        allocated += [(tensor, address) for tensor, (address, _) in zip(returned, rest, strict=True)]
        self._allocated[tuple(addresses)] = allocated
        self._captured.append(allocated)

    def copy_outputs(self, addresses: Sequence[int], to_launch: bool) -> None:
        for tensor, address in self._allocated.get(tuple(addresses), ()):
            if not to_launch:
                view(address, tensor).copy_(tensor)
            elif 0 not in tensor.stride():
                tensor.copy_(view(address, tensor))
        torch.cuda.synchronize()

    def _other_outputs(self, given: Sequence[str], wanted: Sequence[str]) -> Error:
        found, expected = ", ".join(given) or "no new tensor", ", ".join(wanted) or "none"
        has_shapes = [form.partition(" ")[2] for form in given] == [form.partition(" ")[2] for form in wanted]
        if self._guesses_dtypes and has_shapes:  # The launch may be right.
            return InputError(
                f"launch returns {found}, but the first tilings fail, so the check is set up for the reference's "
                f"{expected}; put a tiling that works first in TILINGS, or pin one with --set."
            )
        return Error(f"launch returns {found}, but should return {expected}")

    @staticmethod
    def _expected(buffer: Message, value: torch.Tensor, before: torch.Tensor | None) -> torch.Tensor:
        """What the buffer should hold, as float64. The gaps in an inout must stay as they were `before`."""
        dtype = torch.int64 if buffer.get("is_halved") else torch.float64
        if dtype == torch.int64 and value.is_floating_point() and not torch.equal(value, value.round()):
            raise InputError(f"it gives fractions for {buffer['name']}, which holds integers")
        whole = value.to(dtype)
        if before is not None:
            whole = span_of(before).to(dtype, copy=True)
            within(whole, before).copy_(value)
        return (halves(whole) if dtype == torch.int64 else whole).double()

    def _require_described(self) -> None:
        tensors, roles = tensors_in(self._arguments.values), self._arguments.roles
        described = self._buffers[: len(tensors)]
        found = [(form_of(one), len(span_of(one)) * (role != "out")) for one, role in zip(tensors, roles, strict=True)]
        if found != [(buffer["form"], buffer["span"]) for buffer in described] or any(
            buffer["role"] != "out" for buffer in self._buffers[len(tensors) :]
        ):
            raise InputError("the tensors' shapes, dtypes or strides change with the seed; only their values may.")
