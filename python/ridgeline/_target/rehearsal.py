"""Runs a file's launch with the CPU posing as the card, to learn its outputs and compile its kernels."""

import os
import sys
from contextlib import ExitStack
from functools import cache
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from torch._subclasses import FakeTensorMode

from .._errors import InputError
from .._winners import key_of
from .._workbench import Message, reason_of
from . import languages, posing
from .definition import load
from .errors import Refusal, as_input_error, is_installed, is_users, traceback_of
from .layout import Arguments, describe_buffers, new_tensors, tensors_in
from .manifest import digest
from .on_device import start_device

_MAX_DETAILS = 40


def _imports(folder: Path) -> Message:
    """The imported files that a user may edit, and the installed packages."""
    files = {name: str(getattr(module, "__dict__", {}).get("__file__")) for name, module in list(sys.modules.items())}
    installed = {name.partition(".")[0] for name, file in files.items() if is_installed(file)}
    owners = metadata.packages_distributions()
    return {
        "sources": sorted({os.path.relpath(file, folder) for file in files.values() if is_users(file)}),
        "packages": sorted({owner for package in installed for owner in owners.get(package, ())}),
    }


class _Rehearsal:
    def __init__(self, request: Message) -> None:
        self._card, self._folder = request["card"], request["folder"]
        posing.pose_as(self._card)
        self._launches = languages.record(self._card | {"is_measured": request["measures"]}, request["emulator"])
        self._file = load(request["path"], request["settings"])
        self._arguments = Arguments.make(self._file, seed=0)
        self._built: dict[str, Message] = {}

    def describe(self) -> Message:
        file, arguments = self._file, self._arguments
        tilings = file.tilings.listed
        default = next((one for one in tilings if not self.refusal(one, self._card["limits"])), tilings[0])
        built, returned = self._rehearse(default)
        guesses = False
        if returned is None:
            returned = self._returned_by_reference(built)
            guesses = bool(returned) and not built["needs"]
        problem = ", ".join(f"{name}={value}" for name, value in file.problem.items()) or "its only problem"
        manifest = {"problem": problem, "arguments": key_of(arguments.values), "tilings": digest(tilings)}
        # Without `validate`, nothing tells the tilings apart, so what one needs they all need.
        found = [] if file.validate else built.get("needs", [])
        return describe_buffers(file, arguments, returned) | {
            "guesses_dtypes": guesses,
            "name": file.name,
            "problem": problem,
            "tilings": tilings,
            "default": default,
            "validates": file.validate is not None,
            "needs": [*file.needs, *found],
            "work": file.count_work(),
            "has_reference": file.reference is not None,
            "manifest": manifest | _imports(self._folder),
        }

    def buffers(self, tiling: Message) -> Message:
        """Those of a launch with this tiling, or else its failure."""
        if "failure" in (known := self._built.get(repr(tiling), {})):
            return known
        built, returned = self._rehearse(tiling)
        return built if returned is None else describe_buffers(self._file, self._arguments, returned)

    def refusal(self, tiling: Message, limits: Message) -> str | None:
        return self._file.refusal(tiling, limits)

    def build(self, tiling: Message) -> Message:
        return self._built.get(repr(tiling)) or self._rehearse(tiling)[0]

    def _rehearse(self, tiling: Message) -> tuple[Message, list[torch.Tensor] | None]:
        """The kernels or the failure, and the outputs that the launch has allocated."""
        self._launches.clear()
        try:
            returned = new_tensors(self._file.call(self._arguments.values, tiling), self._arguments.values)
            built: Message = {"kernels": list(self._launches)}
        except Exception as error:
            returned = None
            is_plain = isinstance(error, Refusal)
            built = {
                "failure": languages.summary(error) or reason_of(error),
                "details": [] if is_plain else traceback_of(error).splitlines()[-_MAX_DETAILS:],
                "is_refused": is_plain or languages.summary(error) is not None,
                "needs_a_gpu": posing.NEEDS_A_GPU in str(error),
                "would_fail_again": not isinstance(error, MemoryError | OSError),
                "needs": languages.needs(error),
            }
            if isinstance(error, ModuleNotFoundError):
                raise as_input_error(error, "launch") from None
        self._built = {repr(tiling): built}
        return built, returned

    def _returned_by_reference(self, built: Message) -> list[torch.Tensor]:
        file, arguments = self._file, self._arguments
        if file.reference is None:
            if arguments.written:
                return []
            print(*built["details"], sep="\n", file=sys.stderr)
            raise InputError(f"launch fails, and no reference tells what it should return: {built['failure']}")
        try:
            with FakeTensorMode(allow_non_fake_inputs=True):  # The CPU may take hours over the real values.
                values = file.reference(*arguments.read)
        except Exception:
            values = file.expect(arguments.read)
        return tensors_in(values)[len(tensors_in(arguments.written)) :]


class _Trial:
    """Launches on the device, for a file that cannot be rehearsed."""

    def __init__(self, request: Message) -> None:
        self._cleanup = ExitStack()
        start_device(request, request["card"], self._cleanup)
        self._file = load(request["path"], request["settings"])
        self._arguments = Arguments.make(self._file, seed=0)

    def buffers(self, tiling: Message) -> Message:
        values = self._arguments.values
        try:
            returned = new_tensors(self._file.call(values, tiling), values)
        except Exception as error:
            return {"failure": reason_of(error)}
        return describe_buffers(self._file, self._arguments, returned)


@torch.no_grad()
def serve(connection: Connection, request: Message) -> None:
    """Each answer is a method's result, or an InputError."""
    rehearsal = cache(lambda: _Trial(request) if request.get("is_on_device") else _Rehearsal(request))
    while True:
        try:
            verb, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(getattr(rehearsal(), verb)(*arguments))
        except InputError as error:
            connection.send(InputError(str(error)))
