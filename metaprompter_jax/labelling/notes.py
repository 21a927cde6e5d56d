"""What a job remembers besides its labels, in a hidden file beside them."""

import dataclasses
import json
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from metaprompter_jax.labelling.pile import ClassNames
from metaprompter_jax.storage.outputs import atomic_write


@dataclasses.dataclass(frozen=True, kw_only=True)
class Notes:
    job: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    """Tells this job from an earlier one at the same address."""
    input: str = ""
    """The fingerprint of the input whose rows the file of labels has taken in."""
    skipped: Sequence[str] = ()
    kept: Mapping[str, ClassNames] = dataclasses.field(default_factory=dict)
    """The labels that a review confirmed. Any other label of such a text may be doubted."""
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The present names of the classes that were given at the start."""
    history: Sequence[dict[str, Any]] = ()
    """The estimate at each number of labels."""

    @classmethod
    def read(cls, path: Path, labels: Mapping[str, ClassNames]) -> Self:
        """Reads the notes on `labels`. They are no labels, so their damage stops nothing."""
        try:
            fields = json.loads(path.read_bytes())
            if "marks" in fields:  # Format 1, which does not say which label was kept.
                marks = fields["marks"]
                fields["skipped"] = [key for key in marks if marks[key] == "skipped"]
                fields["kept"] = {key: labels[key] for key in labels if marks.get(key) == "kept"}
            return cls(
                job=str(fields.get("job") or cls().job),
                input=fields.get("input", ""),
                skipped=list(map(str, fields["skipped"])),
                kept={key: tuple(tags) for key, tags in fields["kept"].items()},
                renamed={old: str(new) for old, new in fields.get("renamed", {}).items()},
                history=[point for point in fields["history"] if point["labels"] <= len(labels)],
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return cls()

    def written(self, path: Path, **changes: Any) -> Self:
        """Writes these notes with the changes, and returns them so changed."""
        changed = dataclasses.replace(self, **changes)
        with atomic_write(path) as scratch:
            scratch.write_text(json.dumps({"format": 2} | vars(changed)))
        return changed
