"""Requests to the workbench, which is a library of its own so that a server loads none of it. Needs no PyTorch."""

import ctypes
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from . import _errors

Message = dict[str, Any]

_DONE, _FAILED, _INTERRUPTED = range(3)
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "libridgeline_workbench_binding.so"))
    library.ridgeline_ask.restype = None
    return library


def ask(verb: str, request: Message, serve: Callable[[Message], None] = print) -> Any:  # noqa: ANN401
    """`serve` does what the workbench asks meanwhile. In a search, its exceptions fail one tiling each.

    python/workbench/messages.hpp lists the verbs.
    """
    last: Message = {}
    interrupts: list[BaseException] = []

    def answer(text: bytes, failure: int | None, capacity: int) -> int:
        try:
            message = json.loads(text)
            if message["verb"] == "finish":
                last.update(message)
            else:
                serve(message)
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split()).encode(errors="replace")[:capacity]
            ctypes.memmove(failure or 0, reason, len(reason))
            return _FAILED
        except BaseException as interrupt:
            interrupts.append(interrupt)
            return _INTERRUPTED
        return _DONE

    _library().ridgeline_ask(verb.encode(), json.dumps(request).encode(), _Callback(answer))
    if interrupts:
        raise interrupts[0]
    if "error" in last:
        raise getattr(_errors, last["error"])(last["reason"])
    return last["result"]
