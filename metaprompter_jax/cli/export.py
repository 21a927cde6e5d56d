"""The `export` command. It imports JAX late, so that a wrong folder is reported at once."""

from typing import Any

from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.cli.inputs import load_saved, saved_outline
from metaprompter_jax.escaping import printable


def export_flags(flags: Flags) -> None:
    flags.add_classifier()
    flags.add("output", "A new or empty folder, or an earlier export's.", required=True)
    flags.add("int8", "Quantise the models, which makes them smaller and faster.", bool)


def export(classifier: str, output: str, int8: bool = False, **places: Any) -> None:
    from metaprompter_jax.export.folder import check_target

    saved_outline(classifier, places, {"--output": output})
    script = check_target(output) / "predict.py"
    from metaprompter_jax.export.agreement import described

    print(described(load_saved(classifier, places).export(output, int8)))
    print(printable(f'Exported to {output}. Try: python {script} "A text"'))
