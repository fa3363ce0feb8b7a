"""A worker and two attention backends for vLLM, which finds `register` through the package's entry point.

Every vLLM process imports this module, so it loads neither PyTorch nor the kernels.
"""

import sys
import warnings
from functools import partial

from . import _fixed_lists, _releases

_BACKENDS = {
    "RIDGELINE_MLA": f"{__name__}._dense.DenseBackend",
    "RIDGELINE_MLA_SPARSE": f"{__name__}._sparse.SparseBackend",
}


def __getattr__(name: str) -> type:
    """`--worker-cls ridgeline.vllm.Worker` puts Ridgeline's blocks in place of the model's."""
    if name != "Worker":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._worker import Worker

    return Worker


def register() -> None:
    """Make the backends' names known to `--attention-backend`. vLLM never picks them by itself."""
    if _add_backends():
        _fixed_lists.heed_backends()


def _add_backends() -> bool:
    try:
        from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backends

        add = Backends.register
    except (ImportError, AttributeError):
        # This vLLM takes no new names. It will call ours unknown, so tell a user who asked for one why.
        if any(name in argument.upper() for name in _BACKENDS for argument in sys.argv[1:]):
            warnings.warn(_releases.refusal(), stacklevel=1)
        return False
    for name, path in _BACKENDS.items():
        if name not in Backends.__members__:
            # A spawned engine unpickles its configuration before it loads plugins.
            add(name, path).__reduce_ex__ = partial(_pickled, name)
    return True


def _pickled(name: str, protocol: int) -> tuple[object, ...]:
    return _unpickled, (name,)


def _unpickled(name: str) -> object:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backends

    _add_backends()
    return Backends[name]
