"""DeepSeek V4 and V4.1 pick their attention layer from a fixed list, and would ignore the name of a backend.

vLLM lets each architecture adjust the engine's config. There, the sparse backend's name is turned into the worker.
"""

from typing import Any

from .._errors import InputError

_ARCHITECTURES = "DeepseekV4"  # starts each name
_SPARSE = "RIDGELINE_MLA_SPARSE"
_WORKER = "ridgeline.vllm.Worker"


def _use_worker(config: Any) -> None:  # noqa: ANN401
    name = getattr(config.attention_config.backend, "name", "")
    if not name.startswith("RIDGELINE_"):
        return
    if name != _SPARSE:
        raise InputError(f"{name} does not serve this model, whose attention is sparse. Pass {_SPARSE}.")
    if config.parallel_config.worker_cls not in ("auto", _WORKER):
        raise InputError(
            f"--worker-cls is {config.parallel_config.worker_cls}, and with this model {_SPARSE} needs {_WORKER}. "
            "Derive your worker from that one, and leave out --attention-backend."
        )
    # With any name, V4.1 would lose its layer for Hopper, which pads no heads and has a faster indexer.
    config.attention_config.backend, config.parallel_config.worker_cls = None, _WORKER


def _heeding_backends(base: Any) -> type:  # noqa: ANN401
    class Config(base):  # type: ignore[misc]
        @staticmethod
        def verify_and_update_config(vllm_config: object) -> None:
            _use_worker(vllm_config)
            base.verify_and_update_config(vllm_config)

    return Config


def heed_backends() -> None:
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP

    for architecture, base in MODELS_CONFIG_MAP.items():
        if architecture.startswith(_ARCHITECTURES) and base.__module__ != __name__:
            MODELS_CONFIG_MAP[architecture] = _heeding_backends(base)
