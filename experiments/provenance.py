"""What every result file says about how it was made."""

import os
import platform
import re
import resource
import shlex
import sys
from pathlib import Path


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"


def peak_gb(children: bool = False) -> float:
    """The most resident memory of this process, or of any of its finished children."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def command(module: str) -> str:
    """This run's command line. Where files lay says nothing about the result."""
    given = shlex.join(sys.argv[1:])
    given = re.sub(r"(--raw_dir|--work_dir|--output)[= ]\S+", r"\1=PATH", given)
    return f"python -m {module} {given}".strip()
