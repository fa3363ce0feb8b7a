"""Runs the command, and answers what python/workbench/command.cpp asks. `plan` imports no PyTorch here."""

import json
import os
import signal
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from .._errors import InputError
from .._workbench import Message, ask
from .default_stream import redirect_extensions
from .manifest import problem_class
from .rehearsals import Rehearsals

if TYPE_CHECKING:
    from .on_device import OnDevice

_DESCRIPTION = "RIDGELINE_DESCRIPTION"  # It saves each worker a rehearsal.


class _Host:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._request: Message = {}
        self._description: Message = {}
        self._rehearsals: dict[str, Rehearsals] = {}
        self._on_device: OnDevice | None = None
        self._has_warned = False

    def serve(self, message: Message) -> object:
        verb = message.pop("verb")
        if verb in ("describe", "problem_class", "refusal", "expect", "build"):
            return getattr(self, verb)(**message)
        if self._on_device is None:
            from .on_device import OnDevice

            self._on_device = OnDevice(self._request, self._description, message["card"], self._cleanup)
        message.pop("card", None)
        return getattr(self._on_device, verb)(**message)

    def describe(self, **request: Any) -> Message:  # noqa: ANN401
        self._request = request | {"folder": Path(request["path"]).absolute().parent}
        if not Path(self._request["path"]).is_file():
            raise InputError(f"cannot read '{request['path']}': it is not a file.")
        if find_spec("torch") is None:
            raise InputError(
                f"a .py target needs PyTorch, which {sys.executable} lacks: pip install torch, or set RIDGELINE_PYTHON."
            )
        if request["is_worker"]:
            self._description = json.loads(os.environ[_DESCRIPTION])
        else:
            self._description = self._on(self._request["card"]).describe()
            default = [self._description["default"]]
            os.environ[_DESCRIPTION] = json.dumps(self._description | {"tilings": default, "validates": False})
        return self._description

    def problem_class(self) -> str:
        """The sources are read each time, so that an edit during a search shows."""
        return problem_class(self._description["manifest"], self._request["folder"])

    def refusal(self, tiling: Message, limits: Message) -> str | None:
        return self._on(self._request["card"]).refusal(tiling, limits) if self._description["validates"] else None

    def expect(self, tilings: list[Message], card: Message) -> None:
        self._on(card).expect(tilings)

    def build(self, tiling: Message, card: Message) -> Message:
        built = self._on(card).build(tiling)
        if "failure" not in built or built["is_refused"] or not (self._request["measures"] or built["needs_a_gpu"]):
            return built
        # The launch may only have missed a real GPU, where it gets its own try.
        if not self._has_warned:
            print(f"warning: no resources are known, as launch fails off the GPU: {built['failure']}", file=sys.stderr)
        self._has_warned = True
        return {"kernels": []}

    def _on(self, card: Message) -> Rehearsals:
        if card["name"] not in self._rehearsals:
            self._rehearsals[card["name"]] = Rehearsals(self._request | {"card": card})
            self._cleanup.callback(self._rehearsals[card["name"]].close)
        return self._rehearsals[card["name"]]


def main(program: list[str], words: list[str]) -> NoReturn:
    """`program` starts this again."""
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("CUTE_DSL_LINEINFO", "1")  # For the source lines of `check` and `explain`.
    redirect_extensions()
    sys.stdout = sys.stderr  # What the file prints is no part of the result.
    with ExitStack() as cleanup:
        status = ask("command", {"program": program, "words": words}, _Host(cleanup).serve)
    # After a fault, or with the CPU posing, the languages' own clean-up only prints complaints.
    sys.stderr.flush()
    os._exit(status)
