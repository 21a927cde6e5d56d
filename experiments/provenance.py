"""What every result file says about how it was made."""

import importlib.metadata
import json
import os
import platform
import re
import resource
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]


def hardware() -> str:
    """Names the CPU with its family, since a virtual machine gives all generations one name."""
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"(.+?)\s*: (.+)", info.read_text())) if info.exists() else {}
    family = f" (family {fields['cpu family']})" if "cpu family" in fields else ""
    return f"{fields.get('model name', platform.machine())}{family}, {os.cpu_count()} cores"


def commit() -> str | None:
    """Names the checkout's commit, with `-dirty` if it has changes. None outside a clone."""
    if not ((_ROOT / ".git").exists() and shutil.which("git")):
        return None
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return (
        subprocess.run(describe, cwd=_ROOT, capture_output=True, text=True).stdout.strip() or None
    )


def code_sha256() -> str:
    """Hashes the package's and the experiments' Python, so that an edit changes it."""
    from metaprompter_jax.features.cache import source_sha256  # A benchmark's peer may lack it.

    return source_sha256(_ROOT / "metaprompter_jax", _ROOT / "experiments")


def origin(module: str) -> dict[str, Any]:
    """Returns the command, the commit and the hardware of this run."""
    return {"command": command(module), "commit": commit(), "hardware": hardware()}


def peak_gb(children: bool = False) -> float:
    """Returns the peak resident memory of this process, or of its finished children."""
    whose = resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF
    return resident_gb(resource.getrusage(whose))


def resident_gb(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def command(module: str) -> str:
    """Returns this run's command line, without paths: they say nothing about the result."""
    given = shlex.join(sys.argv[1:])
    given = re.sub(
        r"(--raw_dir|--work_dir|--output|--keep|--release|--baseline)[= ]\S+", r"\1=PATH", given
    )
    given = re.sub(r"--(coordinator|process_id)[= ]\S+ ?", "", given)
    given = re.sub(r"(--model|--sentence_model)[= ]/\S+", r"\1=PATH", given)
    return f"python -m {module} {given}".strip()


def report(module: str, packages: list[str], figures: dict[str, Any], output: str | None) -> None:
    """Prints a benchmark's figures, after how they were made, and writes them to `output`."""
    versions = {name: importlib.metadata.version(name) for name in packages}
    text = json.dumps(origin(module) | {"versions": versions} | figures, indent=2)
    print(text)
    if output:
        Path(output).write_text(text + "\n", encoding="utf-8")
