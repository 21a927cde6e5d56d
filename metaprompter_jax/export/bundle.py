"""Assembles an export's Python files from this package's source, so that no logic is written twice.

`predict.py` is `runtime.py`. `support.py` has the definitions that it imports from the package,
and those that they use in turn.
"""

import ast
import functools
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PACKAGE = "metaprompter_jax"
_RUNTIME = f"{_PACKAGE}.deploy.runtime"
_INSTALLED = {*sys.stdlib_module_names, "numpy", "onnxruntime", "tokenizers"}
_SHAPED = re.compile(r'\b(?:Bool|Float|U?Int\d*|Shaped)\[([\w.]+), "[^"]*"\]')
_PACKAGE_IMPORTS = re.compile(rf"(?:^from {_PACKAGE}\S* import (?:\([^)]*\)|.*)\n)+", re.MULTILINE)
_HEADER = '"""What predict.py needs of metaprompter_jax, copied from its source by `export`."""'
_LOADER = """\
# By path, so that this works from any folder, and beside another export.
_support = {{"__name__": __name__}}
_path = Path(__file__).resolve().with_name("support.py")
exec(compile(_path.read_bytes(), _path, "exec"), _support)
{names}
"""


class _Import(NamedTuple):
    module: str
    name: str
    statement: str


def python_files() -> dict[str, str]:
    runtime, support = _module(_RUNTIME), _Support()
    names = [name for name, own in runtime.imports.items() if own.module.startswith(_PACKAGE)]
    for name in names:
        support.add(_RUNTIME, name)
    loader = _LOADER.format(names="\n".join(f'{name} = _support["{name}"]' for name in names))
    predict = re.sub(r"from jaxtyping import .*\n", "", runtime.source)
    return {"predict.py": _PACKAGE_IMPORTS.sub(loader, predict), "support.py": support.source()}


class _Module:
    """A module's top-level imports and definitions, by the names that they bind."""

    def __init__(self, name: str) -> None:
        spec = importlib.util.find_spec(name)
        assert spec and spec.origin
        # Shapes would need jaxtyping.
        self.source = _SHAPED.sub(r"\1", Path(spec.origin).read_text(encoding="utf-8"))
        self.imports: dict[str, _Import] = {}
        self.definitions: dict[str, tuple[ast.stmt, str]] = {}
        lines, start = self.source.split("\n"), 0
        for node in ast.parse(self.source).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports |= dict(_imported(node))
            # From the end of the one before, so that it keeps the comments above it.
            text = "\n".join(lines[start : node.end_lineno]).strip()
            self.definitions |= dict.fromkeys(_defined(node), (node, text))
            start = node.end_lineno or start


_module = functools.cache(_Module)


class _Support:
    """Definitions from several modules in one namespace, each after those that it uses."""

    def __init__(self) -> None:
        self._imports: set[str] = set()
        self._texts: list[str] = []
        self._homes: dict[str, str] = {}

    def add(self, module: str, name: str) -> None:
        own = _module(module)
        if found := own.imports.get(name):
            if found.module.startswith(_PACKAGE) and found.name == name:
                self.add(found.module, name)
            elif found.module.partition(".")[0] in _INSTALLED:
                self._imports.add(found.statement)
            else:
                raise ImportError(f"An export cannot have {module}'s `{found.statement}`.")
        elif name in own.definitions and self._homes.get(name) != module:
            node, text = own.definitions[name]
            if name in self._homes:
                raise ImportError(f"Both {module} and {self._homes[name]} define {name}.")
            self._homes |= dict.fromkeys(_defined(node), module)
            for used in ast.walk(node):
                if isinstance(used, ast.Name):
                    self.add(module, used.id)
            self._texts.append(text)

    def source(self) -> str:
        imports = "\n".join(sorted(self._imports, key=lambda line: (line[0] == "f", line)))
        return "\n\n\n".join([f"{_HEADER}\n\n{imports}", *self._texts]) + "\n"


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, _Import]]:
    for alias in node.names:
        name, statement = alias.asname or alias.name, f"import {ast.unparse(alias)}"
        if isinstance(node, ast.ImportFrom):
            yield name, _Import(str(node.module), alias.name, f"from {node.module} {statement}")
        else:
            yield name.partition(".")[0], _Import(alias.name, alias.name, statement)


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [x.id for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)]
