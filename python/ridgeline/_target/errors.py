"""How an exception in a user's file is shown."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import Error, InputError
from .._workbench import plain, reason_of

_PACKAGES = {
    "triton": "triton",
    "cutlass": "nvidia-cutlass-dsl",
    "cuda": "cuda-tile (for cuda.tile) or cuda-bindings",
    "cuda.tile": "cuda-tile",
    "cuda.bindings": "cuda-bindings",
}


class Refusal(Error):  # noqa: N818
    """The file rules a tiling out."""


def is_installed(file: str) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(file).parts))


def is_users(file: str) -> bool:
    fixed = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}/")
    return Path(file).is_absolute() and not is_installed(file) and not file.startswith(fixed)


def traceback_of(error: BaseException) -> str:
    """With the user's own frames, and not those of Ridgeline, Python or installed packages."""
    shown = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in shown.stack if is_users(frame.filename)]
    heading = ["Traceback (most recent call last):\n"] if frames else []
    return plain("".join([*heading, *traceback.format_list(frames), *shown.format_exception_only()])).rstrip() + "\n"


def as_input_error(error: BaseException, part: str) -> InputError:
    if isinstance(error, ModuleNotFoundError) and error.name in _PACKAGES:
        return InputError(f"{sys.executable} has no {error.name}; install the package {_PACKAGES[error.name]}.")
    print(traceback_of(error), end="", file=sys.stderr)
    return InputError(f"{part} raised {reason_of(error)}")


@contextmanager
def users_code(part: str) -> Iterator[None]:
    """An exception prints its traceback, and becomes an InputError."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise as_input_error(error, part) from None
