#!/usr/bin/env bash
# Runs one command on every worker of a Cloud TPU slice. `--help` says how.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH=$PWD:${scripts%/*}${PYTHONPATH:+:$PYTHONPATH}
exec python3 "$scripts/pod_launch.py" "$@"
