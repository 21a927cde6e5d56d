"""The copies of its models that a classifier's folder may hold."""

import contextlib
import hashlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from metaprompter_jax.errors import InputError, notify
from metaprompter_jax.estimators.outline import copy_folder
from metaprompter_jax.models.backbone import ModelId
from metaprompter_jax.models.references import ModelRef
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.derived import derived
from metaprompter_jax.storage.folders import Fields, PathLike
from metaprompter_jax.storage.outputs import atomic_write, scratch_folder

Digests = dict[str, str]
"""The SHA-256 of each file, by its path within the copy."""

# What a model is read from. Anything else, such as a file manager's notes, does no harm.
_SUFFIXES = (".json", ".txt", ".model", ".safetensors")


class Copy(NamedTuple):
    """A copy that a classifier was loaded from, and what it stands in for."""

    folder: Path
    digests: Digests | None
    """Format 1 has none."""
    original: ModelId
    argument: PathLike | None
    """What the classifier's constructor was given for this model."""

    def is_at(self, place: PathLike | None) -> bool:
        return place is not None and Path(place).resolve() == self.folder.resolve()

    def check(self) -> None:
        """Refuses a copy whose files are not the ones that were saved."""
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is missing. Save the classifier again.")
        if self.digests is None:
            return
        actual = {name: _digest(self.folder / name) for name in _model_files(self.folder)}
        for name in sorted({*actual, *self.digests}):
            if actual.get(name) != self.digests.get(name):
                fault = "missing" if name not in actual else "damaged, cut short or not part of it"
                raise InputError(
                    f"The saved model's file {self.folder / name} is {fault}. Save the classifier "
                    "again, or say where the model is with model or sentence_model."
                )

    @property
    def is_whole(self) -> bool:
        try:
            self.check()
        except InputError:
            return False
        return True


def find_copy(folder: Path, fields: Fields, role: str) -> Copy | None:
    """Returns the copy that a manifest names for one model, if it names one."""
    if not (place := copy_folder(folder.resolve(), fields, role)):
        return None
    original, argument = ModelId(**fields[role]), fields["parameters"].get(role)
    return Copy(place, fields.get(f"{role}_files"), original, argument)


def copies_named(arguments: object, roles: Iterable[str]) -> dict[str, Copy]:
    """Returns the saved copies that the arguments point to, as those of a clone may."""
    copies = {role: _copy_at(getattr(arguments, role, None)) for role in roles}
    return {role: copy for role, copy in copies.items() if copy}


def _copy_at(place: PathLike | None) -> Copy | None:
    if place is None or not re.fullmatch(folders.MODEL_COPY, (path := Path(place).resolve()).name):
        return None
    with contextlib.suppress(InputError), folders.opened(path.parent, "classifier") as (fields, _):
        roles = (key.removesuffix("_folder") for key, name in fields.items() if name == path.name)
        return next((find_copy(path.parent, fields, role) for role in roles), None)
    return None


def model_fields(
    folder: Path, role: str, ref: ModelRef, copy: Copy | None, include: bool
) -> Fields:
    """Returns what the manifest says of one model. With `include`, it is copied into `folder`."""
    identity = copy.original if copy else ref.model.id if ref.place else ref.id
    is_replaced = copy and copy.folder.parent == folder.resolve()
    if is_replaced and not (include or identity.commit or Path(identity.name).is_dir()):
        notify(f"The copy of {identity.name} stays in the folder, since the original is gone.")
        include = True
    name = digests = None
    if include:
        source = (
            ModelRef(identity, ref.reload, copy.folder if copy.is_whole else None) if copy else ref
        )
        name, digests = _copy(source.model, folder)
    return {role: vars(identity), f"{role}_folder": name, f"{role}_files": digests}


def _copy(model: Any, folder: Path) -> tuple[str, Digests]:
    """Copies a model to a folder named after its contents, so that an earlier save stays whole."""
    digests = {name: _digest(model.folder / name) for name in sorted(model.files)}
    target = folder / f"classifier-model-{hashlib.sha256(repr(digests).encode()).hexdigest()[:16]}"
    if not Copy(target, digests, model.id, None).is_whole:
        with scratch_folder(folder) as scratch:
            for name in digests:
                Path(scratch, "model", name).parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(Path(scratch, "model", name)) as file:
                    shutil.copyfile(model.folder / name, file)
            folders.remove(target)
            Path(scratch, "model").rename(target)
    return target.name, digests


def _model_files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("[!.]*") if path.suffix in _SUFFIXES and path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return derived("file", [path], lambda: hashlib.file_digest(file, "sha256").hexdigest())
