"""The processes that rehearse a file for one card, so that a crash or an endless compile costs one tiling."""

import json
import multiprocessing
import os
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

from .._errors import Error, InputError
from .._workbench import Message

MAX_SECONDS = 300
_MAX_TRIES = 8
_BYTES_PER_PROCESS = 2**30  # PyTorch and a compiler


def _serve(connection: Connection, request: Message) -> None:
    os.dup2(2, 1)
    if not request.get("is_on_device"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from .rehearsal import serve

    serve(connection, request)


class _Child:
    def __init__(self, request: Message) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, request))
        self.process.start()
        theirs.close()

    def ask(self, verb: str, arguments: tuple[Message, ...]) -> Any:  # noqa: ANN401
        try:
            self._connection.send((verb, arguments))
            if self._connection.poll(MAX_SECONDS):
                return self._connection.recv()
        except (EOFError, OSError):
            self.process.join()
            raise Error(f"the process that compiles it ended with status {self.process.exitcode}") from None
        self.process.kill()
        raise Error(f"compiling it took over {MAX_SECONDS} s")


class Rehearsals:
    def __init__(self, request: Message) -> None:
        self._request = request
        self._idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()
        self._children: list[_Child] = []
        self._starting = threading.Lock()
        self._is_closed = False
        self._tensor_bytes = 0
        self._threads: ThreadPoolExecutor | None = None
        self._builds: dict[str, Future[Message]] = {}
        self._refusals: dict[str, str | None] = {}

    def describe(self) -> Message:
        description: Message = self._ask("describe")
        if description["guesses_dtypes"] and (buffers := self._find_buffers(description)):
            description |= buffers | {"guesses_dtypes": False}
        self._tensor_bytes = description["tensor_bytes"]
        return description

    def _find_buffers(self, description: Message) -> Message | None:
        """The default tiling has failed, and a reference may be more precise than the outputs. So others are tried."""
        limits = self._request["card"]["limits"]
        valid = (one for one in description["tilings"] if not (description["validates"] and self.refusal(one, limits)))
        may_need_the_device = []
        for tiling in islice(valid, _MAX_TRIES):
            with suppress(Error):
                answer: Message = self._ask("buffers", tiling)
                if "failure" not in answer:
                    return answer
                may_need_the_device += [] if answer["is_refused"] else [tiling]
        if not self._request["measures"] or not may_need_the_device:
            return None
        on_device = Rehearsals(self._request | {"is_on_device": True})
        with closing(on_device), suppress(Error):
            answers = (on_device._ask("buffers", tiling) for tiling in may_need_the_device)
            return next((answer for answer in answers if "failure" not in answer), None)
        return None

    def refusal(self, tiling: Message, limits: Message) -> str | None:
        key = json.dumps([tiling, limits["sm"]], sort_keys=True)
        if key not in self._refusals:
            self._refusals[key] = self._ask("refusal", tiling, limits)
        return self._refusals[key]

    def expect(self, tilings: list[Message]) -> None:
        """These take the place of the builds that have not started."""
        self._builds = {key: build for key, build in self._builds.items() if not build.cancel()}
        for tiling in tilings:
            self._start(tiling)

    def build(self, tiling: Message) -> Message:
        return self._start(tiling).result()

    def close(self) -> None:
        self.expect([])
        with self._starting:
            self._is_closed = True
        for child in self._children:
            child.process.kill()

    def _start(self, tiling: Message) -> Future[Message]:
        if self._threads is None:
            # Each process holds the problem's tensors.
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            room = memory // 2 // (2 * self._tensor_bytes + _BYTES_PER_PROCESS)
            self._threads = ThreadPoolExecutor(max(1, min(self._request["jobs"], room)))
        key = json.dumps(tiling, sort_keys=True)
        if key not in self._builds:
            self._builds[key] = self._threads.submit(self._build, tiling)
        return self._builds[key]

    def _build(self, tiling: Message) -> Message:
        try:
            return self._ask("build", tiling)
        except InputError:
            raise
        except Error as error:
            return {"failure": str(error), "details": [], "is_refused": True, "would_fail_again": False}

    def _ask(self, verb: str, *arguments: Message) -> Any:  # noqa: ANN401
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            with self._starting:
                if self._is_closed:
                    raise Error("the command has ended") from None
                child = _Child(self._request)
                self._children.append(child)
        answer = child.ask(verb, arguments)
        self._idle.put(child)
        if isinstance(answer, InputError):
            raise answer
        return answer
