"""Requests to the workbench, which is a library of its own so that a server loads none of it. Needs no PyTorch."""

import ctypes
import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from . import _errors

Message = dict[str, Any]

_Callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_MAX_REASON = 1000


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(Path(__file__).parent / "lib" / "libridgeline_workbench_binding.so"))
    library.ridgeline_ask.restype = None
    return library


def plain(text: str) -> str:
    """Without a terminal's colours."""
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def reason_of(error: BaseException) -> str:
    """One line, with the exception's class unless it is one of Ridgeline's."""
    text = str(error) if isinstance(error, _errors.Error) else f"{type(error).__name__}: {error}"
    return " ".join(plain(text).split())[:_MAX_REASON].encode(errors="replace").decode()


def ask(verb: str, request: Message, serve: Callable[[Message], object] = print) -> Any:  # noqa: ANN401
    """`serve` does what the workbench asks meanwhile. In a search, its exceptions fail one tiling each.

    python/workbench/messages.hpp lists the verbs.
    """
    last: Message = {}
    interrupts: list[BaseException] = []
    reply = ctypes.create_string_buffer(0)

    def answer(text: bytes) -> int | None:
        nonlocal reply
        try:
            message = json.loads(text)
            result = last.update(message) if message["verb"] == "finish" else serve(message)
            encoded = json.dumps({"result": result}, allow_nan=False)
        except Exception as error:
            kind = "InputError" if isinstance(error, _errors.InputError) else "Error"
            encoded = json.dumps({"error": kind, "reason": reason_of(error)})
        except BaseException as interrupt:
            interrupts.append(interrupt)
            return None
        reply = ctypes.create_string_buffer(encoded.encode())
        return ctypes.addressof(reply)

    _library().ridgeline_ask(verb.encode(), json.dumps(request).encode(), _Callback(answer))
    if interrupts:
        raise interrupts[0]
    if "error" in last:
        raise getattr(_errors, last["error"])(last["reason"])
    return last["result"]
