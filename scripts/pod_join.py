"""Joins the workers, and then runs a module that has no flags for that.

python scripts/pod_join.py HOST:PORT PROCESSES PROCESS_ID MODULE [ARGUMENT...]
"""

import os
import runpy
import sys
import traceback

if __name__ == "__main__":
    sys.path[0] = os.getcwd()  # As `python -m` has it.
    from metaprompter_jax.cli.processes import joined
    from metaprompter_jax.interrupts import exit_at_once
    from metaprompter_jax.settings.meta_training import Cluster

    coordinator, count, index, *sys.argv = sys.argv[1:]
    with joined(Cluster(coordinator=coordinator, num_processes=int(count), process_id=int(index))):
        # After a failure, an orderly exit would wait for the workers that are still at work.
        try:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        except SystemExit as end:
            if end.code:
                exit_at_once(f"Exit: {end.code}", end.code if isinstance(end.code, int) else 1)
        except Exception:
            exit_at_once(traceback.format_exc(), 1)
