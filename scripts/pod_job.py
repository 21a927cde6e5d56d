"""A command for a pod: checks its flags, and finds the local code and data that it needs."""

import argparse
import ast
import contextlib
import importlib.util
import io
import os
import pkgutil
import re
import runpy
import site
import sys
import sysconfig
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from absl import app, flags

from metaprompter_jax.cli import meta
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.errors import InputError, notify

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = {"meta-train": meta.train_flags, "meta-test": meta.test_flags}

_CLONE = ("metaprompter_jax", "experiments", "scripts/pod_join.py")
_PACKAGING = ("setup.py", "pyproject.toml", "requirements.txt", "README.md", "MANIFEST.in")
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
# The records that a worker has added to are kept, so that a binary resumes.
_RECORDS = "experiments/results/"
_ON_WORKER = "worker:"
_OUTPUT_FLAG = re.compile(r"(^|_)(out|output|outdir|save|work_?dir|log_?dir|plot|keep)(_|$)")
_PATH_FLAG = re.compile(r"(^|_)(dir|file|path|folder)$")
_PATH = re.compile(r"(\.{0,2}|~)/\w.*|[^{}]*\.(csv|tsv|txt|jsonl?|xlsx|parquet|gz|npz|ya?ml)")
_MODULE_NAME = re.compile(r"(?!tfds:)[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


class _Parsed(BaseException):
    """Stops a module once it has read its flags."""


class Job:
    """A checked command. `files` maps each path in a worker's folder to its local source."""

    def __init__(self, target: str, arguments: list[str]) -> None:
        self.target, self.arguments = target, list[str]()
        self.files = {name: ROOT / name for name in (*_CLONE, *_PACKAGING)}
        self._modules = {"metaprompter_jax"}
        source = "" if target in COMMANDS else self._source()
        self._has_cluster_flags = target in COMMANDS or "binary.run(" in source
        try:
            arguments = flags.FlagValues().read_flags_from_files(arguments, force_gnu=False)
            for before, argument in zip(["", *arguments], arguments, strict=False):
                self.arguments.append(self._shipped(before, argument))
            # What only the workers have cannot be checked here.
            self._parse(source, [re.sub(f"(^|=){_ON_WORKER}.*", r"\1.", a) for a in arguments])
        except flags.Error as error:
            raise InputError(str(error)) from error

    def python_arguments(self, coordinator: str, count: int, index: int) -> list[str]:
        """Returns the arguments of Python on worker `index` of `count`."""
        module = ["metaprompter_jax"] * (self.target in COMMANDS) + [self.target, *self.arguments]
        if count == 1:
            return ["-m", *module]
        if not self._has_cluster_flags:
            return ["scripts/pod_join.py", coordinator, str(count), str(index), *module]
        cluster = {"coordinator": coordinator, "num_processes": count, "process_id": index}
        return ["-m", *module, *(f"--{name}={value}" for name, value in cluster.items())]

    def pack(self, archive: Path) -> None:
        """Writes the files, with a list of those that the next launch is to replace."""
        members = {
            str(name / path.relative_to(source)): path
            for name, source in ((Path(name), source) for name, source in self.files.items())
            for path in files_in(source)
        }
        replaced = "".join(f"{name}\0" for name in members if not name.startswith(_RECORDS))
        with tarfile.open(archive, "w:gz", dereference=True, compresslevel=1) as tar:
            listing = tarfile.TarInfo(".shipped")
            listing.size = len(content := os.fsencode(replaced))
            tar.addfile(listing, io.BytesIO(content))
            for name, path in members.items():
                tar.add(path, name)

    def _source(self) -> str:
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(self.target)
            if spec and spec.submodule_search_locations:
                spec = importlib.util.find_spec(f"{self.target}.__main__")
            if spec and spec.has_location:
                self._add_module(self.target)
                return Path(spec.origin).read_text("utf-8")
        raise InputError(f"{self.target!r} is not meta-train, meta-test or a module on PYTHONPATH.")

    def _shipped(self, before: str, argument: str) -> str:
        """Adds what an argument names to the files, and returns it as a worker must see it."""
        flag, equals, value = argument.partition("=")
        if not argument.startswith("-"):
            flag, equals, value = "", "", argument
        name = (flag or ("" if "=" in before else before)).lstrip("-").replace("-", "_")
        if value.startswith(_ON_WORKER) or _OUTPUT_FLAG.search(name) or "://" in value:
            return flag + equals + value.removeprefix(_ON_WORKER)
        for named in filter(_MODULE_NAME.fullmatch, re.split(r'[,="]', value)):
            try:
                pkgutil.resolve_name(named)
            except (ImportError, AttributeError) as error:
                raise InputError(f"{argument}: {named} cannot be imported: {error}") from error
            self._add_module(named.partition(":")[0])
        parts = [value] if os.path.exists(os.path.expanduser(value)) else value.split(",")
        return flag + equals + ",".join(self._add_path(name, part) for part in parts)

    def _add_path(self, flag: str, value: str) -> str:
        path, is_path = os.path.expanduser(value), bool(value and _PATH_FLAG.search(flag))
        if not os.path.exists(path):
            if is_path or _PATH.fullmatch(value):
                raise InputError(f"--{flag}: {value} does not exist.")
            return value
        if not (is_path or re.search(r"\w", value)):  # Such as --separator=/
            return value
        name = os.path.normpath(path)
        if os.path.isabs(name) or name.partition("/")[0] in ("..", ".", *_CLONE, *_PACKAGING):
            value = name = "inputs" + os.path.abspath(path)
        self.files[name] = Path(path)
        return value

    def _add_module(self, module: str) -> None:
        """Adds a module's whole package unless pip installed it, and then those that it imports."""
        top = module.partition(".")[0]
        if top in self._modules or top in sys.stdlib_module_names or top == "__main__":
            return
        self._modules.add(top)
        if not (spec := importlib.util.find_spec(top)):
            return
        for place in map(Path, spec.submodule_search_locations or [spec.origin]):
            if place.resolve() == ROOT / "experiments" or any(
                map(place.is_relative_to, _INSTALLED)
            ):
                continue
            for path in files_in(place):
                self.files[str(path.relative_to(place.parent))] = path
                for imported in _imports(path) if path.suffix == ".py" else ():
                    self._add_module(imported)

    def _parse(self, source: str, arguments: list[str]) -> None:
        """Reads the flags as the command would, and stops before it does anything else."""
        if self.target in COMMANDS:
            COMMANDS[self.target](known := Flags())
            if dataset := known.parse(arguments).get("dataset"):
                from metaprompter_jax.training.splits import named_datasets

                named_datasets(dataset)
            return
        if not re.search(r"\b(app|binary)\.run\(|\.parse_args\(", source):
            if arguments:
                notify(f"{self.target} uses neither absl nor argparse, so its flags are unchecked.")
            return
        parse_args = argparse.ArgumentParser.parse_args

        def parse_absl(*_: Any, **__: Any) -> None:
            _, *stray = flags.FLAGS(sys.argv)
            if stray and self._has_cluster_flags:
                raise InputError(f"Unexpected argument {stray[0]!r}.")
            raise _Parsed

        def parse_argparse(*given: Any, **keywords: Any) -> None:
            parse_args(*given, **keywords)
            raise _Parsed

        with (
            mock.patch.object(sys, "argv", [self.target, *arguments]),
            mock.patch.object(app, "run", parse_absl),
            mock.patch.object(argparse.ArgumentParser, "parse_args", parse_argparse),
            contextlib.suppress(_Parsed),
        ):
            runpy.run_module(self.target, run_name="__main__", alter_sys=True)


def files_in(place: Path) -> Iterator[Path]:
    if not place.is_dir():
        yield place
    for folder, subfolders, names in os.walk(place, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__", ".git", ".venv"})
        yield from (Path(folder, name) for name in sorted(names))


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except SyntaxError as error:
        raise InputError(f"{path} is not valid Python: {error}") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
