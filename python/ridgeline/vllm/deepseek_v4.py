"""DeepSeek V4 with its attention on `mla_sparse`, for `--model-class-overrides`."""

from .._errors import InputError
from ._limits import require_hopper
from ._windowed import replace_attention

# isort: split

from vllm.config import VllmConfig
from vllm.models.deepseek_v4.nvidia import flashmla, model
from vllm.platforms import current_platform

__all__ = ["DeepseekV4ForCausalLM"]


class DeepseekV4ForCausalLM(model.DeepseekV4ForCausalLM):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        require_hopper(current_platform.get_device_capability())
        if model._select_dsv4_attn_cls(vllm_config) is not flashmla.DeepseekV4FlashMLAAttention:
            raise InputError(
                f"The attention backend is {vllm_config.attention_config.backend.name}; Ridgeline reads the caches of "
                "the default one. Leave out --attention-backend."
            )
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        replace_attention(self)
