"""The blocks of a layer of DeepSeek V3 and V3.2, Kimi K2 or GLM-5, on one tensor-parallel rank.

Each takes hidden states and a residual in bf16, and gives its rank's partial sum and the new residual. It reads its
weights where they lie, and may do so before the kernel just before it has ended.
"""

from ._attention import AttentionBlock
from ._feed_forward import ExpertsBlock, MlpBlock
from ._parts import Indexer, Norm, Projected, Projection
from ._step import Decodes, Prompts, Step

__all__ = [
    "AttentionBlock",
    "Decodes",
    "ExpertsBlock",
    "Indexer",
    "MlpBlock",
    "Norm",
    "Projected",
    "Projection",
    "Prompts",
    "Step",
]
