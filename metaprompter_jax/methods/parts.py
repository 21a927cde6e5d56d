"""What an attention and an inner update share: fixed settings, and learned parameters."""

import dataclasses
from typing import Any, Self

import jax
from jaxtyping import Array, Float, PyTree

from metaprompter_jax.settings.parts import is_float

Params = dict[str, Float[Array, "..."]]


class Part:
    """A subclass is a frozen dataclass, and a pytree of the fields that it declares as `float`.

    Changing one of those compiles nothing, and `vmap` can run several values. Under `jit` they are
    tracers, so they cannot decide a shape or an `if`. The other fields are static.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def _flatten(self: Any) -> tuple[list[tuple[Any, Any]], tuple]:
        fields = dataclasses.fields(self)
        floats = tuple(field.name for field in fields if is_float(field))
        others = sorted({*vars(self), *(field.name for field in fields)}.difference(floats))
        static = tuple((name, getattr(self, name)) for name in others)
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in floats]
        return leaves, (floats, static)

    @classmethod
    def _unflatten(cls, structure: tuple, leaves: Any) -> Self:
        floats, static = structure
        part = object.__new__(cls)  # A subclass's checks of its fields would fail on tracers.
        for name, value in (*static, *zip(floats, leaves, strict=True)):
            object.__setattr__(part, name, value)
        return part


def keep_settings(old: PyTree, new: PyTree) -> PyTree:
    """Returns `new` with the parts of `old`, whose fields even weight decay must leave alone."""
    return jax.tree.map(
        lambda before, after: before if isinstance(before, Part) else after,
        old,
        new,
        is_leaf=lambda node: isinstance(node, Part),
    )
