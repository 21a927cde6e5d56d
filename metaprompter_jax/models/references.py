"""A model that is known by its id, and loaded when it is first needed, which may be never."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

from metaprompter_jax.models.backbone import ModelId, reload_backbone
from metaprompter_jax.storage.folders import PathLike


@dataclasses.dataclass(frozen=True, eq=False)
class ModelRef:
    id: ModelId
    reload: Callable[[ModelId, PathLike | None], Any] = reload_backbone
    place: PathLike | None = None
    """Where it is, if not where `id` says."""
    dtype: str = "float32"

    @functools.cached_property
    def model(self) -> Any:
        return self.reload(self.id, self.place).in_dtype(self.dtype)

    def holding(self, model: Any) -> Self:
        """Returns this reference with its model set, for one that is already loaded."""
        vars(self)["model"] = model
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelRef, (self.id, self.reload, self.place, self.dtype)


Models = dict[str, ModelRef]
"""By role, such as `model` and `sentence_model`."""
