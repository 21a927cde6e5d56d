#!/usr/bin/env bash
# What the launcher does on a worker. gcloud repeats a command whose connection dropped, so each of
# these may run twice.
set -euo pipefail

script=$(realpath "$0")
mkdir -p ~/metaprompter-pod/work
cd ~/metaprompter-pod
: >>lock && : >>launch  # Not touch: the time of `launch` is when the run began.

# Prints the command that is running, or that has ended and is yet to be collected.
state() {
  if ! flock -sn lock true || [[ -e status ]]; then echo "command:$(<command)"; fi
}

install() {
  exec 8>install.lock && flock 8
  cd work
  # What was shipped before goes, and what runs wrote stays.
  touch .shipped
  tar -xOf ~/metaprompter-pod.tar.gz .shipped | cat .shipped - | xargs -0 rm -f -- .shipped
  tar -xf ~/metaprompter-pod.tar.gz --skip-old-files
  # A TPU image's own Python may be too old for the package, so uv fetches one.
  python3 -m pip install -q --upgrade --target ~/metaprompter-uv uv
  ~/metaprompter-uv/bin/uv venv -q --allow-existing --python 3.12 ~/metaprompter-env
  ~/metaprompter-uv/bin/uv pip install -q --python ~/metaprompter-env -e '.[tpu,gcs]' "$@"
}

# start LAUNCH COMMAND ARGUMENT...: returns once Python has those arguments, in a session of its own.
start() {
  setsid -f bash "$script" run "$@" </dev/null &>/dev/null
  for _ in {1..300}; do
    [[ $(<launch) == "$1" ]] && return
    sleep 0.1
  done
  echo "Another run holds this worker." >&2
  return 1
}

# The lock is held for as long as the run lasts, and a launch that was seen before does nothing.
run() {
  exec 9>lock && flock -w 10 9
  [[ $(<launch) != "$1" ]] || return 0
  rm -f status && : >log
  echo "$2" >command && echo "$1" >launch
  local code=0
  (echo $BASHPID >pid && cd work && exec ~/metaprompter-env/bin/python -u "${@:3}" 9>&-) &>log || code=$?
  echo $code >status
}

# Prints the log as it grows, and then the exit status. Lines are numbered and closed, so that the
# launcher can drop those that come twice or in part.
follow() {
  flock -s lock true &
  echo
  tail -n +1 -s 0.2 -f --pid=$! log | {
    number=0
    while IFS= read -r line || [[ $line ]]; do printf '%d:%s;end\n' $((++number)) "$line"; done
  }
  # A worker that was restarted has no status.
  echo "status:$(cat status 2>/dev/null || echo 255);end"
}

stop() {
  # A run that has just ended holds its lock a moment longer.
  flock -sn lock true || kill "$(<pid)" || flock -sw 5 lock true
}

# Packs the files that the run wrote.
pack() {
  cd work
  find . -type f -cnewer ../launch ! -path '*/__pycache__/*' -print0 |
    tar -czf ~/metaprompter-results.tar.gz --null -T -
}

release() {
  rm -f status ~/metaprompter-results.tar.gz
}

"$@"; exit
