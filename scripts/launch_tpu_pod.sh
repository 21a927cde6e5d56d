#!/usr/bin/env bash
# Installs this clone on every worker of a Cloud TPU slice, and runs one command on all of them.
#
#   scripts/launch_tpu_pod.sh [--dry-run] TPU_NAME ZONE meta-train --output=gs://BUCKET/run ...
#
# After a pre-emption, run the same line again: meta-train resumes from its checkpoint.
set -euo pipefail

run() { "$@"; }
if [[ ${1:-} == --dry-run ]]; then
  run() { printf '%q ' "$@" && echo; }
  shift
fi
if [[ ${3:-} != meta-train && ${3:-} != meta-test ]]; then
  echo "usage: $0 [--dry-run] TPU_NAME ZONE meta-train|meta-test [FLAG...]" >&2
  exit 2
fi
name=$1
where=("--zone=$2" --worker=all)
shift 2

cd "$(dirname "$0")/.."
archive=${TMPDIR:-/tmp}/metaprompter_jax.tar.gz
# A TPU image's own Python may be too old for the package, so uv fetches one.
uv=metaprompter-uv/bin/uv
install="python3 -m pip install -q --upgrade --target metaprompter-uv uv"
install+=" && $uv venv -q --allow-existing --python 3.12 metaprompter-env"
install+=" && $uv pip install -q --python metaprompter-env --reinstall-package metaprompter-jax"
install+=" './metaprompter_jax.tar.gz[tpu,gcs]'"

run git archive --prefix=metaprompter_jax/ "--output=$archive" HEAD
run gcloud compute tpus tpu-vm scp "$archive" "$name:metaprompter_jax.tar.gz" "${where[@]}"
run gcloud compute tpus tpu-vm ssh "$name" "${where[@]}" "--command=$install"
run gcloud compute tpus tpu-vm ssh "$name" "${where[@]}" \
  "--command=metaprompter-env/bin/metaprompter $(printf '%q ' "$@")--detect_cluster"
