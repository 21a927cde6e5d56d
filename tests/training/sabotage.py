"""Runs the command, and kills it at a chosen moment: `step:N`, `save:N` or `never:0`."""

import os
import signal
import sys

from metaprompter_jax.cli.main import main
from metaprompter_jax.training.step import Stepper

moment, number = sys.argv[1].split(":")
take_step = Stepper.__call__


def step_or_die(self, step, tasks):
    report = take_step(self, step, tasks)
    if (moment, step) == ("step", int(number)):
        os.kill(os.getpid(), signal.SIGKILL)
    return report


def die_before_commit(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(f"checkpoints/{number}"):
        os.kill(os.getpid(), signal.SIGKILL)


Stepper.__call__ = step_or_die
if moment == "save":
    sys.addaudithook(die_before_commit)
sys.exit(main(sys.argv[2:]))
