"""Runs the command, and kills it at a chosen moment: `step:N`, `save:N` or `never:0`.

Process 1 has a smaller device than the others. `TEST_BUCKET` is the address of a stand-in bucket.
"""

import contextlib
import itertools
import os
import signal
import sys

from metaprompter_jax.cli.main import main
from metaprompter_jax.features import devices
from metaprompter_jax.training.step import Lockstep

moment, number = sys.argv[1].split(":")
take_step = Lockstep.take


def step_or_die(self, steppers, steps, meta_batches):
    [tasks] = first = next(meta_batches)
    print(f"memory {tasks.support.batch.memory.size * len(tasks.support.targets):g}")
    report = take_step(self, steppers, steps, itertools.chain([first], meta_batches))
    if moment == "step" and int(number) in steps:
        os.kill(os.getpid(), signal.SIGKILL)
    return report


def die_before_commit(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(f"checkpoints/{number}"):
        os.kill(os.getpid(), signal.SIGKILL)


Lockstep.take = step_or_die
if moment == "save":
    sys.addaudithook(die_before_commit)
if "--process_id=1" in sys.argv:
    devices.HOST_MEMORY = 2e9
with contextlib.ExitStack() as stack:
    if url := os.environ.get("TEST_BUCKET"):
        from tests.training.bucket import connected

        stack.enter_context(connected(url))
    sys.exit(main(sys.argv[2:]))
