"""The `export` command. It imports JAX late, so that a wrong folder is reported at once."""

from typing import Any

from metaprompter_jax.cli.classify import classifier_flags, load
from metaprompter_jax.cli.flags import Flags
from metaprompter_jax.escaping import printable
from metaprompter_jax.storage.outputs import check_outside


def export_flags(flags: Flags) -> None:
    classifier_flags(flags)
    flags.add("output", "A new or empty folder, or an earlier export's.", required=True)
    flags.add("int8", "Quantise the models, which makes them smaller and faster.", bool)


def export(classifier: str, output: str, int8: bool = False, **places: Any) -> None:
    from metaprompter_jax.cli.inputs import Outline
    from metaprompter_jax.export.folder import check_target

    check_outside({"--output": output}, Outline.saved(classifier, places).models)
    script = check_target(output) / "predict.py"
    from metaprompter_jax.export.agreement import described

    print(described(load(classifier, places).export(output, int8)))
    print(printable(f'Exported to {output}. Try: python {script} "A text"'))
