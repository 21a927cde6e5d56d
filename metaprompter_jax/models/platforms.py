"""What differs between a CPU and an accelerator: the plan of the work, and how it is compiled."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from metaprompter_jax.errors import check_choice


class Plan(NamedTuple):
    """How work is cut up. It changes the time taken and, but for `dtype`, only the rounding."""

    dtype: str
    """The default for a frozen model, in meta-training and meta-testing."""
    most_shapes: int
    """The padded shapes of one run's tasks. Each is compiled once."""
    compile_flops: float
    """About as many as the device could do while one more shape compiles."""
    token_multiple: int
    """A task's packed tokens are padded to a multiple of this."""
    width_multiple: int
    """The same for the width of its attention grid."""
    batch_tokens: int
    """Enough tokens for a matrix product to run at full speed."""
    queued_steps: int
    """Steps that are sent to the device before the host waits for a loss."""
    host_threads: int
    """Those that prepare texts for prediction while the device works."""
    is_accelerator: bool
    """Whether the device works beside the host, and padding costs less than compiling."""


PLANS = {
    "cpu": Plan(
        dtype="float32",
        most_shapes=3,
        compile_flops=1e12,
        token_multiple=4,
        width_multiple=4,
        batch_tokens=1024,
        queued_steps=1,
        host_threads=1,
        is_accelerator=False,
    ),
    "accelerator": Plan(
        dtype="bfloat16",
        most_shapes=1,
        compile_flops=4e15,
        token_multiple=64,
        width_multiple=8,
        batch_tokens=16384,
        queued_steps=25,
        host_threads=4,
        is_accelerator=True,
    ),
}

# XLA refuses a name that it does not know, so each platform gets only its own.
COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {
        # XLA keeps to 256-bit vectors unless told otherwise, even where there are wider ones.
        "xla_cpu_prefer_vector_width": 512,
        # Scratch memory is mapped afresh on every call, and its page faults are slow.
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    },
    "gpu": {
        # Tuning Triton's products can take minutes, and cuBLAS's are about as fast.
        "xla_gpu_enable_triton_gemm": False,
    },
}


def platform() -> str:
    """Names where arrays go by default: `cpu`, `gpu` or `tpu`."""
    device = jax.config.values["jax_default_device"]
    return getattr(device, "platform", device) or jax.default_backend()


def current_plan() -> Plan:
    """Returns the platform's plan, or the one that `METAPROMPTER_PLAN` names."""
    name = os.environ.get("METAPROMPTER_PLAN") or ("cpu" if platform() == "cpu" else "accelerator")
    check_choice("METAPROMPTER_PLAN", name, PLANS)
    return PLANS[name]


def compiler_options() -> dict[str, Any]:
    """Gives the options for `jax.jit`, or for a lowered function's `compile`, on this platform."""
    return COMPILER_OPTIONS.get(platform(), {})


def has_cudnn_attention() -> bool:
    """Says whether the default device is an NVIDIA GPU, from Ampere on."""
    if platform() != "gpu":
        return False
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


class TunedJit:
    """`jax.jit` with the platform's options. JAX allows those only on the outermost function.

    The platform is looked up at each call: to ask on import would start JAX before a cluster joins.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        options: Callable[[], dict[str, Any]] = compiler_options,
        **jit_arguments: Any,
    ) -> None:
        self._jitted = functools.cache(
            lambda platform: jax.jit(function, compiler_options=options(), **jit_arguments)
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._jitted(platform())(*arguments, **keywords)

    def trace(self, *arguments: Any, **keywords: Any) -> jax.stages.Traced:
        return self._jitted(platform()).trace(*arguments, **keywords)
