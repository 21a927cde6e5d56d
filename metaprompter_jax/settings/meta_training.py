"""The settings of meta-training and meta-testing."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any, Self, TypeVar

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.runtime.template import DEFAULT_TEMPLATE
from metaprompter_jax.settings.declaration import Settings, refuse_unknown, setting
from metaprompter_jax.settings.parts import name_of
from metaprompter_jax.settings.presets import PRESETS, preset_settings

Function = TypeVar("Function", bound=Callable)

DTYPES = ("float32", "bfloat16")
DEFAULT_PRESET = "fast"
_OR_YOUR_OWN = "or your own: module:Name, or in Python the object."
_ARGUMENTS = "Its arguments: a JSON object, or in Python a dictionary."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    """How a pool makes predictions. A saved pool or classifier records it."""

    preset: str = setting(
        "paper",
        f"The variant of the method, with its defaults: {', '.join(PRESETS)}, {_OR_YOUR_OWN}",
    )
    depth: int = setting(0, "Top layers that the prompt runs through. Only for fast.", least=0)
    template: str = setting(
        DEFAULT_TEMPLATE, "Has {text} and {mask}, and may have {prompt}, {sep} and {cls}."
    )
    max_length: int = setting(220, "Tokens kept of each text.", least=1)
    prompts: int = setting(8, "Prompts in the pool.", least=1)
    prompt_length: int = setting(8, "Vectors in each prompt.", least=0)
    attention: str = setting("dot_product", f"Weighs the prompts: dot_product, {_OR_YOUR_OWN}")
    attention_settings: str = setting("", _ARGUMENTS)
    verbalizer: str = setting("repverb", f"repverb, warp, protoverb, label_words, {_OR_YOUR_OWN}")
    verbalizer_settings: str = setting("", _ARGUMENTS)
    mix: float = setting(0.5, "The verbalizer's weight against label words.", least=0, most=1)
    blend: str = setting(
        "probabilities",
        "What mix averages: these, or their logs.",
        choices=("probabilities", "logs"),
    )
    name_shot: bool = setting(
        False, "Where label words are mixed in, add them to each class's examples as one more text."
    )
    center: str = setting(
        "support", "Whose mean RepVerb subtracts.", choices=("support", "task", "none")
    )
    word_score: str = setting(
        "logits", "What is averaged over label words.", choices=("logits", "probabilities")
    )
    calibrate: bool = setting(False, "Subtract each class's mean label-word score on the support.")
    inner_update: str = setting("sgd", f"The inner loop's rule: sgd, {_OR_YOUR_OWN}")
    inner_update_settings: str = setting("", _ARGUMENTS)
    inner_steps: int = setting(5, "Steps on each task's support set.", least=0)
    inner_rate: float = setting(0.1, "The rate of those steps.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        preset = preset_settings(self.preset)
        defaults, fixed = preset.defaults, preset.fixed
        if "depth" in defaults and not self.depth:
            raise InputError("depth must be at least 1, not 0.")
        if "depth" not in defaults and self.depth:
            raise InputError(f"depth works only with the fast preset, not with {self.preset}.")
        for name in fixed:
            if getattr(self, name) != defaults[name]:
                raise InputError(f"{name} must be {defaults[name]} with preset={self.preset!r}.")
        if self.prompt_length == 0 and "prompt_length" not in fixed:
            raise InputError(f"prompt_length must be at least 1 with preset={self.preset!r}.")
        if self.verbalizer_settings and self.verbalizer == "label_words":
            raise InputError("verbalizer='label_words' has no verbalizer_settings.")

    @property
    def tunes_model(self) -> bool:
        return preset_settings(self.preset).tunes_model

    @property
    def has_template(self) -> bool:
        return preset_settings(self.preset).has_template


PROMPTING = [name for name in Recipe.__annotations__ if name not in ("preset", "max_length")]
"""The settings that mean nothing to a preset with no template."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    """How tasks are drawn."""

    ways: int = setting(5, "Classes in a task.", least=2)
    shots: int = setting(5, "Labelled examples a class.", least=1)
    queries: int = setting(15, "Queries a class.", least=1)
    seed: int = setting(0, "Fixes the tasks, the first pool and dropout.", least=0, most=2**32 - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule(Settings):
    """The outer loop."""

    steps: int = setting(4000, "The most outer steps.", least=1)
    tasks_per_step: int = setting(1, "Tasks in a meta-batch.", least=1)
    optimizer: Any = setting(
        "adamw", f"adamw, {_OR_YOUR_OWN} A function, such as optax:sgd, is called.", check=None
    )
    optimizer_settings: str = setting("", _ARGUMENTS)
    outer_rate: float = setting(1e-3, "AdamW's rate.", least=0)
    model_rate: float = setting(1e-5, "Its rate for the backbone, where that is tuned.", least=0)
    decay: bool = setting(False, "Lower that rate to zero along a cosine.")
    weight_decay: float = setting(0.01, "AdamW's weight decay.", least=0)
    warm_up: float = setting(
        0.0, "The share of steps with no inner loop. 0 if inner_steps is given.", least=0, most=1
    )
    class_texts: int = setting(0, "The most texts used of each class; 0 for all.", least=0)
    second_order: bool = setting(False, "Differentiate through the inner steps.")
    dropout: bool = setting(True, "Keep the backbone's dropout on while training.")
    validate_every: int = setting(50, "Steps between validations; 0 for never.", least=0)
    valid_tasks: int = setting(200, "Tasks in a validation.", least=1)
    valid_inner_steps: int = setting(
        0, "Inner steps in validation, which the saved pool keeps; 0 for inner_steps.", least=0
    )
    patience: int = setting(3, "Stop after this many validations with no gain.", least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial(Settings):
    """The size of a meta-test."""

    tasks: int = setting(300, "Tasks to draw.", least=1)
    test_texts: int = setting(
        0, "The most texts that they draw on of each class; 0 for all.", least=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Caching(Settings):
    """Bounds on the feature cache. They change the time taken, not the result."""

    cache_disk_gb: float = setting(20.0, "Disk for cached features; 0 for none.", least=0)
    cache_memory_gb: float = setting(4.0, "Memory for those that are not on disk.", least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Running(Settings):
    """What a run writes as it goes. These may change when it is resumed."""

    checkpoint_every: int = setting(
        50, "Steps between checkpoints; 0 for only on stopping.", least=0
    )
    profile_step: int = setting(0, "A step to trace with jax.profiler; 0 for none.", least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arithmetic(Settings):
    """The type of number that the frozen model computes in."""

    dtype: str = setting(
        "auto",
        "Of the frozen layers. auto is bfloat16 on a GPU or a TPU, unless the model is tuned.",
        choices=("auto", *DTYPES),
    )

    def resolved(self, recipe: Recipe, default: str) -> Self:
        """Replaces `auto` with the platform's `default`, where the recipe allows it."""
        if self.dtype == "auto":
            return dataclasses.replace(self, dtype="float32" if recipe.tunes_model else default)
        if self.dtype != "float32" and recipe.tunes_model:
            raise InputError(f"dtype={self.dtype!r} would round away the updates to a tuned model.")
        return self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cluster(Settings):
    """How the command finds the other processes of a run."""

    coordinator: str = setting("", "HOST:PORT of process 0, for a run in several processes.")
    num_processes: int = setting(1, "How many there are.", least=1)
    process_id: int = setting(0, "Which this one is, from 0.", least=0)
    detect_cluster: bool = setting(False, "Ask Cloud TPU or Slurm for those three.")
    peer_timeout: int = setting(100, "Seconds of silence that mean a process is dead.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.process_id >= self.num_processes:
            raise InputError(f"process_id must be below num_processes, {self.num_processes}.")
        if self.detect_cluster and self.coordinator:
            raise InputError("Give either detect_cluster or coordinator.")
        if self.num_processes > 1 and not self.coordinator:
            raise InputError("num_processes above 1 needs a coordinator, as HOST:PORT.")
        if self.coordinator and not re.fullmatch(r".+:\d+", self.coordinator):
            raise InputError(f"coordinator must be HOST:PORT, not {self.coordinator!r}.")


def preset_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the defaults of the preset that `options` names, for each group's `take`."""
    preset = options.get("preset") or DEFAULT_PRESET
    name = name_of(preset) if isinstance(preset, type) else preset
    defaults, groups = preset_settings(name).defaults, (Recipe, Sampling, Schedule, Running)
    known = {field.name for group in groups for field in dataclasses.fields(group)}
    refuse_unknown({key: defaults[key] for key in defaults if key not in known})
    return without_stale_arguments({"preset": name, **defaults}, options)


def without_stale_arguments(defaults: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Drops the default arguments of each part that `options` replaces with another."""
    parts = (name for name in defaults if f"{name}_settings" in defaults)
    stale = {f"{x}_settings" for x in parts if options.get(x) not in (None, defaults[x])}
    return {name: value for name, value in defaults.items() if name not in stale}


def take_plan(settings: dict[str, Any]) -> tuple[Sampling, Schedule]:
    """Takes what shapes a meta-training run, and leaves the recipe's settings."""
    defaults = preset_defaults(settings)
    if settings.get("inner_steps") is not None:
        if settings.get("warm_up"):
            raise InputError("inner_steps holds for every step, so it cannot go with warm_up.")
        defaults["warm_up"] = 0.0
    if (settings.get("optimizer") or defaults.get("optimizer", "adamw")) != "adamw":
        for name in ("outer_rate", "model_rate", "decay", "weight_decay"):
            if settings.get(name) is not None:
                raise InputError(f"{name} is AdamW's, so it cannot go with another optimizer.")
    used = preset_settings(defaults["preset"]).rates
    for rate in ("outer_rate", "model_rate"):
        if rate not in used and settings.get(rate) is not None:
            notify(f"preset={defaults['preset']!r} has no use for {rate}. Its rate is {used[0]}.")
    return Sampling.take(settings, **defaults), Schedule.take(settings, **defaults)


def explained(field: dataclasses.Field) -> str:
    """Returns a setting's help, with its choices and defaults."""
    meaning = field.metadata["help"]
    if "choices" in field.metadata:
        meaning += f" One of: {', '.join(field.metadata['choices'])}."
    default = preset_defaults({}).get(field.name, field.default)
    if default != "":
        meaning += f" Default: {default}"
    if default != field.default and field.name != "preset":
        meaning += f" ({field.default} with the paper preset)"
    by_preset = {preset.defaults.get(field.name) for preset in PRESETS.values()}
    if by_preset - {None, default, field.default}:
        meaning += " (the baselines have their own)"
    return meaning


def takes(*groups: type[Settings]) -> Callable[[Function], Function]:
    """Shows these settings in a function's signature and docstring, in place of its `**options`."""
    fields = [field for group in groups for field in dataclasses.fields(group)]

    def declare(function: Any) -> Any:
        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        *named, _ = signature.parameters.values()
        settings = [
            inspect.Parameter(
                field.name, keyword, default=None, annotation=type(field.default) | None
            )
            for field in fields
        ]
        function.__signature__ = signature.replace(parameters=[*named, *settings])
        lines = "".join(f"\n    {field.name}: {explained(field)}" for field in fields)
        text = inspect.getdoc(function) or ""
        function.__doc__ = text.replace("\n\nReturns:", f"{lines}\n\nReturns:")
        return function

    return declare
