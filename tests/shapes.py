"""The checker that pytest's `--jaxtyping-packages` puts on the package's functions."""

import types
import typing

import beartype
import jaxtyping


def check(function):
    """Checks shapes and dtypes alone: a NumPy array may stand for a JAX one, as it does in JAX."""
    hints = {name: _arrays_only(hint) for name, hint in function.__annotations__.items()}
    function.__annotations__ = {name: hint for name, hint in hints.items() if hint}
    return beartype.beartype(function)


def _arrays_only(hint):
    if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray):
        return hint.dtype[typing.Any, hint.dim_str]
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple and ... not in parts:
        return tuple[*(_arrays_only(part) or object for part in parts)]
    if origin in (typing.Union, types.UnionType):
        options = [part if part is type(None) else _arrays_only(part) for part in parts]
        return typing.Union[*options] if all(options) else None
    return None
