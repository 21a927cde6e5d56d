"""Writes an ONNX graph, one operation at a time."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from jaxtyping import Float
from numpy.typing import ArrayLike

Value = str
"""The name of a tensor in a graph."""

_CONTRIB = "com.microsoft"
_ML = "ai.onnx.ml"
_OPSETS = {"": 18, _CONTRIB: 1, _ML: 2}
_FUSED = {"BiasGelu", "FastGelu", "MatMulIntegerToFloat", "MultiHeadAttention"}
# A protocol buffer holds 2 GiB at most.
_LARGEST_FILE = 2_000_000_000


class Graph:
    """Builds a model by calls such as `graph("Add", x, bias)`, each of which names its result."""

    def __init__(self) -> None:
        opsets = [onnx.helper.make_opsetid(domain, number) for domain, number in _OPSETS.items()]
        self._model = onnx.ModelProto(
            ir_version=8, opset_import=opsets, producer_name="metaprompter_jax"
        )
        self._numbers, self._bytes = itertools.count(), 0

    def input(self, name: str, dtype: type, shape: Sequence[int | str]) -> Value:
        self._model.graph.input.append(_declared(name, dtype, shape))
        return name

    def output(self, name: str, value: Value, dtype: type, shape: Sequence[int | str]) -> None:
        self._model.graph.node.append(onnx.helper.make_node("Identity", [value], [name]))
        self._model.graph.output.append(_declared(name, dtype, shape))

    def __call__(self, operation: str, *inputs: Value | ArrayLike, **attributes: Any) -> Value:
        """Adds an operation. An input that is not a `Value` is a constant; "" leaves one out."""
        names = [x if isinstance(x, Value) else self._constant(np.asarray(x)) for x in inputs]
        result = f"{operation}_{next(self._numbers)}"
        domain = _CONTRIB if operation in _FUSED else _ML if operation == "LabelEncoder" else ""
        node = onnx.helper.make_node(operation, names, [result], domain=domain, **attributes)
        self._model.graph.node.append(node)
        return result

    def cast(self, x: Value, dtype: type) -> Value:
        return self("Cast", x, to=_element(dtype))

    def look_up(self, table: Float[np.ndarray, "rows size"], ids: Value, int8: bool) -> Value:
        """Adds `table[ids]`, in float32. With `int8`, each row is stored as bytes and a scale."""
        if not int8:
            return self("Gather", table, ids)
        scales = np.maximum(np.abs(table).max(axis=1, keepdims=True), 1e-12) / 127
        rounded = np.rint(table / scales).astype(np.int8)
        rows = self.cast(self("Gather", rounded, ids), np.float32)
        return self("Mul", rows, self("Gather", scales, ids))

    def unit_rows(self, x: Value, least: float) -> Value:
        """Adds x / max(|x|, least), for each row x."""
        return self("Div", x, self("Max", self("ReduceL2", x, [1]), np.float32(least)))

    def save(self, path: Path) -> None:
        self._model.graph.name = path.stem
        is_large, data = self._bytes > _LARGEST_FILE, path.with_suffix(".data")
        onnx.save(self._model, path, save_as_external_data=is_large, location=data.name)
        if is_large:
            shutil.copymode(path, data)  # onnx lets only its owner read it.

    def _constant(self, array: np.ndarray) -> Value:
        name = f"constant_{next(self._numbers)}"
        self._model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        self._bytes += array.nbytes
        return name


def _element(dtype: type) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, dtype: type, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _element(dtype), shape)
