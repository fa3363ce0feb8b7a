"""Which releases of vLLM the plugin serves. A newer one is refused only if it has changed what the plugin relies on."""

import inspect
import zlib
from collections.abc import Callable, Collection
from importlib.metadata import version

_OLDEST, _NEWEST = (0, 34), (0, 36)


def _release() -> tuple[int, ...]:
    from packaging.version import Version

    return Version(version("vllm")).release[:2]


def refusal(cause: str = "") -> str:
    oldest, newest = (".".join(map(str, each)) for each in (_OLDEST, _NEWEST))
    return (
        f"vllm is {version('vllm')}{cause}; Ridgeline follows {oldest} to {newest}. "
        f"Install 'vllm=={newest}.*', or leave Ridgeline's flag out."
    )


def require_recent() -> None:
    if _release() < _OLDEST:
        raise ImportError(refusal())


def _parameters(member: object) -> list[str]:
    return list(inspect.signature(member).parameters) if inspect.isroutine(member) else []


def require_same_members(*classes: type, own: Collection[str] = ()) -> None:
    """vLLM's base must still have all that each class overrides, with the same parameters. It has none of `own`."""
    for ours in classes if _release() > _NEWEST else ():
        base = next(each for each in ours.__mro__ if each.__module__.startswith("vllm."))
        overrides = {name for each in ours.__mro__[: ours.__mro__.index(base)] for name in vars(each)}
        for name in sorted(each for each in overrides - set(own) if not each.startswith(("__", "_abc_"))):
            if not hasattr(base, name) or _parameters(getattr(ours, name)) != _parameters(getattr(base, name)):
                raise ImportError(refusal(f", which has changed {base.__name__}.{name}"))


def digest(function: Callable[..., object]) -> int:
    """Of its code, without comments and layout."""
    lines = (line.partition("#")[0] for line in inspect.getsource(function).splitlines())
    return zlib.crc32("".join("".join(lines).split()).encode())


def require_same_code(function: Callable[..., object], digests: Collection[int]) -> None:
    """For a function that Ridgeline does in vLLM's place, where no signature would show a change."""
    if _release() > _NEWEST and digest(function) not in digests:
        raise ImportError(refusal(f", which has changed {function.__qualname__}"))
