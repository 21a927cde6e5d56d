"""Each preset's defaults. They load without JAX, for the command line's flags."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from metaprompter_jax.errors import InputError
from metaprompter_jax.settings.parts import import_named


class PresetSettings(NamedTuple):
    """What is known of a preset without loading JAX. Its code is listed in `training.pools`."""

    defaults: dict[str, Any]
    """Where it departs from the fields' own defaults. Those are the paper's, and must stay so:
    they stand in for settings that an older saved folder lacks."""
    fixed: tuple[str, ...] = ()
    """The defaults that it cannot do without."""
    tunes_model: bool = False
    has_template: bool = True
    """If not, it reads plain texts, and has no prompt, verbalizer or inner loop."""
    fixes_shots: bool = False
    """Whether its weights fit only the number of shots that it was trained with."""
    for_long_texts: Mapping[str, Any] = {}
    """What replaces some of the `defaults` where most texts are long."""

    @property
    def rates(self) -> tuple[str, ...]:
        """Names the rates that it uses. With a tuned model and no prompt, only the model learns."""
        if not self.tunes_model:
            return ("outer_rate",)
        return ("model_rate",) if "prompt_length" in self.fixed else ("outer_rate", "model_rate")


_FAST = {
    "depth": 4,
    "max_length": 128,
    "prompt_length": 3,
    "mix": 0.8,
    "blend": "logs",
    "name_shot": True,
    "calibrate": True,
    "inner_steps": 2,
    "inner_rate": 1.0,
    "steps": 200,
    "warm_up": 0.9,
    "outer_rate": 5e-3,
    "decay": True,
    "class_texts": 100,
    "validate_every": 200,
    "valid_tasks": 20,
}
# Chosen on the validation classes of Reuters and 20News.
_FAST_LONG = {"template": "Topic is about {mask}. {text}", "max_length": 256}
_FROZEN = {"max_length": 128, "prompt_length": 0, "mix": 1.0, "inner_steps": 0}
_FINETUNE = {"prompts": 1, "prompt_length": 0, "mix": 1.0, "inner_rate": 1e-3}
_METAPROMPTING = {
    "prompts": 1,
    "verbalizer": "label_words",
    "inner_steps": 3,
    "inner_rate": 5e-5,
    "outer_rate": 5e-5,
    "second_order": True,
}
_UNPROMPTED = _FROZEN | {
    "prompts": 1,
    "weight_decay": 0.0,
    "class_texts": 100,
    "validate_every": 100,
    "valid_tasks": 30,
    "decay": True,
}
_DS = _UNPROMPTED | {"steps": 300, "outer_rate": 3e-2, "checkpoint_every": 100}
_HATT = _UNPROMPTED | {"steps": 300, "outer_rate": 3e-4, "checkpoint_every": 100}
_MLADA = _UNPROMPTED | {"steps": 300, "outer_rate": 1e-3, "checkpoint_every": 100}
_CONTRASTNET = _UNPROMPTED | {"steps": 100, "model_rate": 2e-5, "queries": 5}
_NO_PROMPT = ("prompt_length", "inner_steps")
PRESETS = {
    "fast": PresetSettings(_FAST, for_long_texts=_FAST_LONG),
    "paper": PresetSettings({}),
    "frozen": PresetSettings(_FROZEN, fixed=_NO_PROMPT),
    "finetune": PresetSettings(_FINETUNE, fixed=("prompts", "prompt_length"), tunes_model=True),
    "metaprompting": PresetSettings(_METAPROMPTING, fixed=("prompts",), tunes_model=True),
    "ds": PresetSettings(_DS, fixed=_NO_PROMPT, has_template=False),
    "hatt": PresetSettings(_HATT, fixed=_NO_PROMPT, has_template=False, fixes_shots=True),
    "mlada": PresetSettings(_MLADA, fixed=_NO_PROMPT, has_template=False),
    "contrastnet": PresetSettings(
        _CONTRASTNET, fixed=_NO_PROMPT, tunes_model=True, has_template=False
    ),
}


def preset_settings(name: str) -> PresetSettings:
    """Returns the settings of a built-in preset, or of the `Preset` subclass `module:Name`."""
    preset = import_named("preset", name, PRESETS)
    settings = getattr(preset, "settings", None) if isinstance(preset, type) else preset
    if not isinstance(settings, PresetSettings):
        raise InputError(f"{name} is not a subclass of Preset.")
    return settings
