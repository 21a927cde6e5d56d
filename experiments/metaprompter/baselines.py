"""The poster's systems as settings, and its accuracies in percent, which are quoted."""

import json
from typing import Any

VERBALIZERS: dict[str, dict[str, Any]] = {
    "WARP": {"verbalizer": "warp"},
    "WARP without names": {
        "verbalizer": "warp",
        "verbalizer_settings": '{"start": "zero", "transform": false, "steps": 30, "rate": 0.003}',
    },
    "ProtoVerb": {"verbalizer": "protoverb"},
    "RepVerb": {"verbalizer": "repverb"},
}

_PLAIN_WARPS: dict[str, dict[str, Any]] = {
    "plain WARP": {},
    "plain WARP at 0.01": {"rate": 0.01},
    "plain WARP at 0.1": {"rate": 0.1},
    "plain WARP from zero": {"start": "zero"},
    "plain WARP from zero and centred": {"start": "zero", "center": True},
    "plain WARP at 0.01 for 100 steps": {"rate": 0.01, "steps": 100},
}
PLAIN_WARPS = {
    name: {
        "verbalizer": "experiments.metaprompter.plain_warp:PlainWarp",
        "verbalizer_settings": json.dumps(settings),
    }
    for name, settings in _PLAIN_WARPS.items()
}

METAPROMPTING: dict[str, dict[str, Any]] = {
    "MetaPrompting": {"preset": "metaprompting"},
    "MetaPrompting+WARP": {"preset": "metaprompting", "verbalizer": "warp"},
    "MetaPrompting+ProtoVerb": {"preset": "metaprompting", "verbalizer": "protoverb"},
    "MetaPrompting+RepVerb": {"preset": "metaprompting", "verbalizer": "repverb"},
}

UNPROMPTED: dict[str, dict[str, Any]] = {
    "HATT": {"preset": "hatt"},
    "DS": {"preset": "ds"},
    "MLADA": {"preset": "mlada"},
    "ContrastNet": {"preset": "contrastnet"},
}

# The schedules of their own code, by preset, as far as the one trainer can follow them.
_FULL = {"class_texts": 0, "valid_tasks": 100, "patience": 20, "decay": False, "max_length": 500}
FULL_SIZE: dict[str, dict[str, Any]] = {
    "hatt": _FULL | {"steps": 15_000, "tasks_per_step": 4, "decay": True},
    "ds": _FULL | {"steps": 100_000, "outer_rate": 1e-3},
    "mlada": _FULL | {"steps": 100_000, "outer_rate": 1e-3},
    "contrastnet": _FULL | {"steps": 10_000, "model_rate": 1e-6, "max_length": 200},
}


def _row(*accuracies: float) -> dict[str, float]:
    datasets = ("20news", "amazon", "huffpost", "reuters", "hwu64", "liu54")
    return dict(zip(datasets, accuracies, strict=False))


# By shots and system. Our copy of the poster has no 1-shot row for ProtoVerb.
TABLE_1 = {
    (5, "WARP"): _row(61.43, 59.53, 46.31, 68.67, 68.60, 73.11),
    (5, "ProtoVerb"): _row(71.33, 71.74, 57.93, 80.93, 73.43, 76.19),
    (5, "RepVerb"): _row(78.81, 77.56, 61.90, 88.33, 78.37, 82.14),
    (1, "WARP"): _row(49.87, 48.94, 38.21, 52.88, 53.20, 58.68),
    (1, "RepVerb"): _row(59.86, 59.18, 44.65, 63.63, 59.83, 66.17),
}

# Millions of parameters, and 5-shot accuracy.
TABLE_2 = {
    "HATT": (0.07, _row(55.00, 66.00, 56.30, 56.20)),
    "DS": (1.73, _row(68.30, 81.10, 63.50, 96.00)),
    "MLADA": (0.73, _row(77.80, 86.00, 64.90, 96.70)),
    "ContrastNet": (109.52, _row(71.74, 85.17, 65.32, 95.33, 92.57, 93.72)),
    "MetaPrompting": (109.52, _row(85.67, 84.19, 72.85, 95.89, 93.86, 94.01)),
    "MetaPrompting+WARP": (109.52, _row(85.81, 85.54, 71.71, 97.28, 93.99, 94.33)),
    "MetaPrompting+ProtoVerb": (109.52, _row(86.18, 84.91, 73.11, 97.24, 93.81, 94.38)),
    "MetaPrompting+RepVerb": (109.52, _row(86.89, 85.98, 74.62, 97.32, 94.23, 94.45)),
    "MetaPrompter": (0.06, _row(88.57, 86.36, 74.89, 97.63, 95.30, 95.47)),
}
