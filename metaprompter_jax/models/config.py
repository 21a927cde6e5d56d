"""The shape of a model, whatever its family."""

import dataclasses
from typing import ClassVar


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The defaults are BERT-base's. Its repr is part of a fingerprint, so add no field here."""

    biased: ClassVar[bool] = True
    """Whether dense layers and norms add a bias."""

    vocabulary: int = 30522
    hidden: int = 768
    layers: int = 12
    heads: int = 12
    intermediate: int = 3072
    positions: int = 512
    first_position: int = 0
    token_types: int = 2
    epsilon: float = 1e-12
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1

    @property
    def dense_flops(self) -> int:
        """Counts the FLOPs of one token in one layer's dense products."""
        return 2 * self.hidden * (4 * self.hidden + 2 * self.intermediate)

    @property
    def max_tokens(self) -> int:
        return self.positions - self.first_position
