"""vLLM's GPU worker, which changes the model's layers once it has loaded them."""

from . import _releases

_releases.require_recent()

from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.v1.worker import gpu_worker

from . import _install
from ._blocks import Foreign
from ._limits import require_hopper

# vLLM shows only the loggers under its own name.
_logger = init_logger("vllm.ridgeline")


class Worker(gpu_worker.Worker):
    def __init__(self, vllm_config: VllmConfig, *arguments: Foreign, **options: Foreign) -> None:
        require_hopper(current_platform.get_device_capability())
        _install.configure(vllm_config)
        super().__init__(vllm_config, *arguments, **options)

    def load_model(self, **options: Foreign) -> None:
        super().load_model(**options)
        report = _install.install(self.get_model(), self.vllm_config)
        self._parts = str(report)
        (_logger.info_once if report.ours else _logger.warning_once)("%s", self._parts)

    def ridgeline_parts(self) -> str:
        """The line that start-up logs, for `LLM.collective_rpc`."""
        return self._parts
