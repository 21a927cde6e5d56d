"""Runs some commands, then checks what devices exchange and that the step lowers for accelerators.

It has a process of its own, since the number of devices is fixed at the start.
"""

import json
import re
import sys

import jax
import numpy as np

from metaprompter_jax import outer_step
from metaprompter_jax.cli.main import main
from metaprompter_jax.features import forward
from metaprompter_jax.features.devices import HOST_MEMORY, over_local_devices
from metaprompter_jax.models.platforms import PLANS
from metaprompter_jax.training.workbench import Workbench
from tests import tiny

for command in json.loads(sys.argv[2]):
    assert main(command) == 0

bench = Workbench(
    tiny.corpus(),
    sys.argv[1],
    ways=3,
    shots=2,
    queries=2,
    tasks_per_step=4,
    inner_steps=2,
    depth=1,
)
static, arrays = bench.step_arguments()
mesh, pool = bench.stepper.devices.mesh, bench.stepper.trainable
assert mesh.size == 4
# Each device has one task, which gets all of its memory.
assert bench.tasks().support.batch.memory.size == HOST_MEMORY

text = outer_step.lower(*static, *arrays, mesh=mesh).compile().as_text()
exchanges = re.findall(r"= (.*?) ((?:all|collective|reduce)-(?!window)[\w-]+|send|recv)\(", text)
assert {kind for _, kind in exchanges} == {"all-reduce"}, exchanges
shapes = re.findall(r"f32\[([\d,]*)\]", " ".join(result for result, _ in exchanges))
sizes = sorted(int(np.prod([int(n) for n in shape.split(",") if n])) for shape in shapes)
assert sizes == [1, pool.keys.size, pool.values.size], sizes

exported = jax.export.export(outer_step, platforms=["tpu", "cuda"])(*static, *arrays, mesh=mesh)
assert (exported.platforms, exported.nr_devices) == (("tpu", "cuda"), 4)

encoder, tokens = bench.backbone.encoder, list(bench.build.drawn.values())
whole = forward.mask_features(encoder, tokens)
PLANS["cpu"] = PLANS["cpu"]._replace(batch_tokens=32)
np.testing.assert_allclose(forward.mask_features(encoder, tokens), whole, atol=1e-5)
used = []
list(
    over_local_devices(
        lambda copy, *_: used.append(copy.head_bias[...].device.id), encoder, [(0, 0)] * 5
    )
)
assert used == [0, 1, 2, 3, 0]
