"""A stand-in for `gcloud compute tpus tpu-vm`, whose workers are the folders in `TEST_POD`.

As after a dropped connection, every command runs twice, and its first output is cut short.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

assert sys.argv[1:4] == ["compute", "tpus", "tpu-vm"]
verb, *arguments = sys.argv[4:]
options = dict(word[2:].split("=", 1) for word in arguments if word.startswith("--"))
homes = sorted(Path(os.environ["TEST_POD"]).glob("worker-*"))
assert options["zone"] == "zone-a"
if verb == "describe":
    print(json.dumps({"networkEndpoints": [{"ipAddress": "127.0.0.1"} for _ in homes]}))
    sys.exit()
for home in homes if options["worker"] == "all" else [homes[int(options["worker"])]]:
    if verb == "scp":
        shutil.copy(*(place.replace("pod:", f"{home}/", 1) for place in arguments[:2]))
        continue
    variables = {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
    variables["METAPROMPTER_CACHE"] = f"{home}/cache"
    command = ["bash", "-c", options["command"]]
    where = {"cwd": home, "env": os.environ | variables}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **where) as dropped:
        if options["command"].endswith("follow"):
            os.write(1, dropped.stdout.read(9))
            dropped.kill()
    if code := subprocess.run(command, **where).returncode:
        sys.exit(code)
