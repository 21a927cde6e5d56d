"""Reads the package's interface in the form that `surface.json` has it."""

import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def find(path):
    """`module:name` within the package. An export has no module."""
    return pkgutil.resolve_name(f"metaprompter_jax{'' if path[0] == ':' else '.'}{path}")


def parameters(function):
    """Each as `[name, kind]`, or `[name, kind, default]`."""
    return [
        [
            own.name,
            own.kind.name.lower(),
            *([] if own.default is own.empty else [repr(own.default)]),
        ]
        for own in inspect.signature(function).parameters.values()
    ]


def python(*arguments, env=None):
    """Gives a new process's output. It starts in the root, so it imports this tree's package."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def flags_of(command):
    """As its help lists them: a switch is `[no]name`."""
    shown = python("-m", "metaprompter_jax", command, "--help")
    return re.findall(r"(?m)^ {0,4}--((?:\[no\])?\w+)", shown)
