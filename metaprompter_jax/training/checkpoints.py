"""The folder of a run: who may write to it, with which settings, and its latest checkpoint."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import orbax.checkpoint as ocp
from jaxtyping import PyTree

from metaprompter_jax.errors import InputError
from metaprompter_jax.methods.pool import PromptPool
from metaprompter_jax.storage import folders
from metaprompter_jax.storage.folders import Fields, PathLike, as_path
from metaprompter_jax.training import staging
from metaprompter_jax.training.step import Stepper

Metrics = list[dict[str, Any]]

# The name that Orbax gives such a file.
_WHOLE = "commit_success.txt"


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    """Where a run stands. A checkpoint holds this beside the arrays."""

    steps: int = 0
    """Outer steps taken."""
    best_step: int = 0
    """The step of the pool that was kept."""
    valid_accuracy: float | None = None
    """That pool's accuracy on the validation tasks, if there were any."""
    checks_without_gain: int = 0
    finished: bool = False
    """False if the run was asked to stop before its end."""


class Checkpoints(contextlib.ExitStack):
    """All processes restore together. Each has the whole state, so process 0 alone writes.

    A checkpoint holds the metrics too, so that the log can be cut back to exactly its step.
    """

    def __init__(self, folder: PathLike, stepper: Stepper) -> None:
        super().__init__()
        self._stepper, self._store = stepper, None
        if jax.process_index() == 0:
            place = as_path(folder) / "checkpoints"
            kind = _InBucket if folders.is_remote(place) else _OnDisk
            self._store = kind(place, self.enter_context(staging.on_disk(place)))
            self.callback(self._store.manager.close)

    def save(self, state: TrainingResult, arrays: PyTree, metrics: Metrics) -> None:
        """Writes what `self.arrays()` gave at that step. Only process 0 calls it."""
        assert self._store
        progress = {"state": dataclasses.asdict(state), "metrics": metrics}
        self._store.write(state.steps, _on_host(arrays), progress)

    def restore(self) -> tuple[TrainingResult, Metrics]:
        """Puts the arrays into the stepper, on however many devices it now has.

        The metrics are for the log, so only process 0 gets them.
        """
        stepper, devices, start = self._stepper, self._stepper.devices, self.arrays()
        saved = self._store.read(_on_host(start)) if self._store else None
        progress = saved["progress"] if saved else {"state": {}, "metrics": []}
        state = TrainingResult(**json.loads(devices.first_text(json.dumps(progress["state"]))))
        if state.steps:
            arrays = devices.replicate_first(saved["arrays"] if saved else _on_host(start))
            arrays = jax.tree.map(_restored, start, arrays, is_leaf=_is_pool)
            stepper.trainable, stepper.optimizer_state = arrays["trainable"], arrays["optimizer"]
        return state, progress["metrics"]

    def arrays(self) -> dict[str, PyTree]:
        return {"trainable": self._stepper.trainable, "optimizer": self._stepper.optimizer_state}


def _on_host(arrays: PyTree) -> PyTree:
    """Copies arrays to the host. Orbax refuses an empty array, so None takes its place.

    A pool goes as its leaves by name, so that fields with none stay out of the checkpoint.
    """

    def plain(node: Any) -> Any:
        if _is_pool(node):
            return {_name(path): plain(leaf) for path, leaf in jax.tree.leaves_with_path(node)}
        return node if node.size else None

    return jax.device_get(jax.tree.map(plain, arrays, is_leaf=_is_pool))


def _restored(old: Any, new: Any) -> Any:
    """Undoes `_on_host` for one array or pool."""
    if _is_pool(old):
        return jax.tree.map_with_path(lambda path, leaf: _restored(leaf, new[_name(path)]), old)
    return new if old.size else old


def _is_pool(node: Any) -> bool:
    return isinstance(node, PromptPool)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


class _OnDisk:
    """A checkpoint appears by one rename, and only then is the one before it removed."""

    def __init__(self, place: Any, local: Path) -> None:
        self.place, self.local = place, local
        local.mkdir(parents=True, exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,
            create=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        self.manager = ocp.CheckpointManager(str(local), options=options)

    def write(self, step: int, arrays: PyTree, progress: Fields) -> None:
        parts = {"arrays": ocp.args.StandardSave(arrays), "progress": ocp.args.JsonSave(progress)}
        self.manager.save(step, args=ocp.args.Composite(**parts))

    def read(self, like: PyTree) -> Any:
        """Returns the latest checkpoint's `arrays` and `progress`, or None if there is none."""
        if (step := self.manager.latest_step()) is None:
            return None
        parts = {"arrays": ocp.args.StandardRestore(like), "progress": ocp.args.JsonRestore()}
        try:
            return self.manager.restore(step, args=ocp.args.Composite(**parts))
        except Exception as error:  # Orbax wraps its storage's errors in bare Exceptions.
            raise InputError(
                f"The checkpoint {self.place / str(step)} is damaged. Remove it to start again."
            ) from error


class _InBucket(_OnDisk):
    """Copies each checkpoint from the disk. A bucket cannot rename, so a last file marks it whole.

    Orbax could write there itself, but through three more clients that no local test can redirect.
    """

    def write(self, step: int, arrays: PyTree, progress: Fields) -> None:
        super().write(step, arrays, progress)
        local, remote = self.local / str(step), self.place / str(step)
        remote.rmtree(missing_ok=True)  # An earlier upload of this step may have been cut short.
        staging.upload(local, remote, leave_out=local / _WHOLE)
        (remote / _WHOLE).write_text("This checkpoint is complete.\n")
        for other in list(self.place.glob("*")):
            if other.name.isdigit() and other.name != remote.name:
                (other / _WHOLE).unlink(missing_ok=True)
                other.rmtree(missing_ok=True)

    def read(self, like: PyTree) -> Any:
        names = [mark.parent.name for mark in self.place.glob(f"*/{_WHOLE}")]
        if latest := max(filter(str.isdigit, names), key=int, default=None):
            staging.download(self.place / latest, self.local / latest)
            self.manager.reload()
        return super().read(like)


@contextlib.contextmanager
def claimed(output: PathLike) -> Iterator[None]:
    """Holds a local folder against other runs. A bucket has no locks."""
    folder = as_path(output)
    folders.check_target(folder, "pool")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            if isinstance(folder, Path):
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another meta-train run is writing to {folder}.") from None
        if (folder / "pool.json").exists() and not (folder / "run.json").exists():
            raise InputError(f"{folder} already holds a pool. Choose another folder, or remove it.")
        yield


def recorded_settings(output: PathLike) -> dict[str, Any]:
    """Reads the settings of the run that has saved something in `output`, if one has."""
    folder = as_path(output)
    has_saved = (folder / "pool.json").exists() or any(folder.glob("checkpoints/*"))
    if not (has_saved and (folder / "run.json").exists()):
        return {}
    return folders.read_manifest(folder, "run")["settings"]


def record_or_compare(
    output: PathLike, settings: dict[str, Any], digests: dict[str, str], defaults: dict[str, Any]
) -> None:
    """Writes `run.json`, or refuses a run that differs from it. `defaults` fill an older one."""
    folder = as_path(output)
    if not (recorded := recorded_settings(output)):
        folders.write_manifest(folder, "run", {"settings": settings | digests})
        return
    earlier = defaults | recorded
    changes = [
        f"{name} was {earlier.get(name)!r}, not {value!r}"
        for name, value in json.loads(json.dumps(settings)).items()
        if earlier.get(name) != value
    ]
    # A setting such as the seed also changes which texts are used, so settings are named first.
    changes = changes or [
        f"{name} changed" for name in digests if earlier.get(name) != digests[name]
    ]
    if changes:
        raise InputError(
            f"{folder} already holds a run with other settings: {'; '.join(changes)}. "
            "Choose another folder, or remove it."
        )
