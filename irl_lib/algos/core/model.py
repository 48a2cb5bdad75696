"""What users do with any learner or trainer: learn, evaluate, log, save and close."""

from __future__ import annotations

import contextlib
import pathlib
import time
import warnings
from typing import Any, Callable, ClassVar, ContextManager, Iterator, TypeVar

from irl_lib.algos.core.checkpoints import checkpoint_content, restore_model
from irl_lib.console import forgiving_streams, open_missing_streams
from irl_lib.errors import UsageError
from irl_lib.logger import Logger, PathLike, Row, naming_a_full_disk
from irl_lib.nn.native_log import take_native_lines
from irl_lib.runs import folder as run_folder
from irl_lib.runs.advice import Adviser
from irl_lib.runs.checkpoint import write_checkpoint
from irl_lib.runs.interrupts import Interrupts
from irl_lib.runs.keeping import is_ahead_of_its_checkpoint, leave_users_files, set_aside
from irl_lib.runs.lock import FolderLock
from irl_lib.runs.pictures import plot
from irl_lib.runs.progress import Progress
from irl_lib.settings import Configurable
from irl_lib.workers.launch import launcher_waits

Self = TypeVar("Self", bound="Model")


class Model(Configurable):
    """A training loop around `step`. `algo` is the learner inside, which for a learner is itself."""

    algo: Any
    logger: Logger
    #: What `--algo` or `--method` calls this class. Without one of its own, a subclass goes by its class's name.
    name: ClassVar[str] = ""
    #: The attributes that a checkpoint holds. A subclass lists only those that it adds.
    checkpointed: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        open_missing_streams()
        #: Further entries for config.json.
        self.notes: dict[str, Any] = {}
        #: The folder that `load` made this model from, and its `stamp` then.
        self.origin: tuple[pathlib.Path, list[int]] | None = None
        #: The steps that the last `save` held.
        self.saved_timesteps = 0
        self._log_folder: pathlib.Path | None = None
        self._lock: Any = None
        #: The `stamp` with which `save` last left each folder.
        self._saved_as: dict[pathlib.Path, list[int]] = {}
        self._adviser = Adviser()

    @classmethod
    def own_name(cls) -> str:
        """What `--algo` or `--method` calls this class."""
        return vars(cls).get("name") or cls.__name__.lower()

    @classmethod
    def named(cls, name: str) -> Any:
        """The imported subclass with this `name`, or else with this class name in any case."""
        family = cls.family()
        known = {vars(each)["name"]: each for each in reversed(family) if vars(each).get("name")}
        found = {
            **{each.__name__.lower(): each for each in family},
            **known,
            **{each.__name__: each for each in family},
        }
        if name not in found:
            raise UsageError(
                f"No {cls.__name__} class is called '{name}'. If it is your own, import it first (--import MODULE). "
                f"Known: {', '.join(sorted(known))}."
            )
        return found[name]

    @classmethod
    def from_settings(cls, source: Any, experts: list[Any], settings: dict[str, Any]) -> Model:
        """Make a model again from the `settings` of its config.json, for `load`."""
        raise NotImplementedError

    def step(self) -> tuple[int, list[dict[str, Any]]]:
        """One iteration. Returns its number and its paths."""
        raise NotImplementedError

    @property
    def history(self) -> list[Row]:
        """The metrics of every iteration so far."""
        return self.logger.history

    def is_finished(self) -> bool:
        """Whether more training would be of no use. `learn` stops as soon as a subclass says so."""
        return False

    def step_limit(self) -> int | None:
        """For a model that says when it `is_finished`: the most steps that a first `learn()` without steps takes."""
        return None

    def learn(
        self: Self, steps: int | None = None, callback: Callable[[Row], Any] | None = None, progress: bool = True
    ) -> Self:
        """Train for `steps` more environment steps, rounded up to whole batches. Returns the model.

        Without `steps` it finishes the last call, or, if the model can tell, trains until it `is_finished`.
        `callback` gets each iteration's metrics, and stops the run by returning False. `progress` shows a line.
        After `log_to`, the folder gets a checkpoint at intervals, and whenever this call ends.
        """
        algo = self.algo
        if steps is None and (self.is_finished() or (algo.plan and algo.plan[1] <= algo.total_timesteps)):
            return self
        limit = self.step_limit() if steps is None else None
        with contextlib.ExitStack() as stack:
            stack.enter_context(forgiving_streams())
            interrupts = stack.enter_context(Interrupts(patient=launcher_waits())) if self._log_folder else Interrupts()
            stack.callback(self.logger.close)
            if self._lock:
                self._lock.acquire()
            stack.enter_context(algo.budget(limit if limit and not algo.plan else steps))
            start, end = algo.total_timesteps, algo.plan[1]
            checkpoint = stack.enter_context(self._checkpoints(interrupts))
            open_ended = limit == end - algo.plan[0]
            start = 0 if self.origin else start  # a resumed run counts all its steps
            bar = progress and stack.enter_context(self._progress(None if open_ended else end - start))
            while algo.total_timesteps < end:
                self.step()
                for line in take_native_lines():
                    self.logger.log(line)
                if bar:
                    bar.show(algo.total_timesteps - start, self.history[-1])
                for advice in self._adviser.advice(self.history[-1], algo.spaces.action):
                    self.logger.log(advice)
                    warnings.warn(advice, stacklevel=2)
                verdict = callback(dict(self.history[-1])) if callback else None
                if self.is_finished() or (verdict is not None and not verdict):
                    break
                if algo.total_timesteps < end:  # the last save follows `_finish_learning`
                    checkpoint()
                if interrupts.received:
                    self._before_interrupt()
                interrupts.check()
            self._finish_learning()
        return self

    def _before_interrupt(self) -> None:
        """Called when a signal is about to end `learn` between two iterations, before its last save."""

    def _finish_learning(self) -> None:
        """Called when the loop of `learn` has ended without an error, before its last save."""

    @contextlib.contextmanager
    def _checkpoints(self, interrupts: Interrupts) -> Iterator[Callable[[], None]]:
        """Yields a function that saves if it is time, and saves at the end, also after an error."""
        rows, saved = len(self.history), time.monotonic()

        def save(after: float) -> None:
            nonlocal rows, saved
            if self._log_folder and len(self.history) > rows and time.monotonic() - saved >= after:
                with interrupts.held():
                    self.save(self._log_folder)
                rows, saved = len(self.history), time.monotonic()

        try:
            yield lambda: save(self.algo.checkpoint_seconds)
        except BaseException as error:
            try:
                save(0)
            except Exception as second:  # the first error is the one to show
                if str(second) != str(error):
                    warnings.warn(f"{second} The run's last checkpoint is an earlier one.", stacklevel=1)
            raise
        save(0)

    def _progress(self, steps: int | None) -> ContextManager[Progress]:
        note = self._progress_note()
        # Without the expert's return to compare with, nearness is what tells how good the imitation is.
        return contextlib.closing(Progress(steps, note, nearness=not note))

    def _progress_note(self) -> str:
        return ""

    def evaluate(self, episodes: int = 10, seed: int = 0, deterministic: bool = True) -> dict[str, float]:
        """The policy's `mean_return`, `std_return` and `mean_length` over fresh episodes, by default without noise."""
        return self.algo.evaluate(episodes, seed, deterministic)

    def get_config(self) -> dict[str, Any]:
        """The content of config.json."""
        raise NotImplementedError

    def log_to(self, folder: PathLike) -> None:
        """Write debug.log, progress.csv and TensorBoard events as the run goes, and have `learn` save here.

        A folder that already holds a run is refused, unless this model was loaded from it.
        """
        path = run_folder.make_folder(folder)
        lock = FolderLock(path)
        with contextlib.ExitStack() as on_error:
            lock.acquire()
            on_error.callback(lock.close)
            resumed, content = self._was_loaded_from(path), checkpoint_content(self)
            new = not resumed and self._saved_as.get(path) != run_folder.stamp(path)
            if new:
                run_folder.check_unused(folder)
            self._make_room(path)
            if new:
                on_error.callback(run_folder.discard_logs, path)
            if not new and self.history:
                self._write_networks(path)
            # Before the settings and the logs, so that a run can go on whenever it is killed.
            write_checkpoint(path, content, keep_previous=False)
            self._write_config(path)
            self.logger.outputs += [lock, *run_folder.start_logs(path, self.logger, keep_text=resumed)]
            on_error.pop_all()
        self._log_folder, self._lock = path, lock
        if resumed:
            self.logger.log(f"Going on from the checkpoint at {self.algo.total_timesteps:,} steps.")

    def save(self, folder: PathLike) -> None:
        """Write the policy, the settings, a checkpoint and the logs so far into `folder`.

        They replace what this model saved there, or was loaded from. Any other run moves to `folder/replaced-N`,
        with a warning, and the user's own files stay.
        """
        path = run_folder.make_folder(folder)
        own = path == self._log_folder
        lock = self._lock if own else FolderLock(path)
        with contextlib.nullcontext() if lock.held else contextlib.closing(lock):
            lock.acquire()
            content = checkpoint_content(self)
            if own:
                leave_users_files(path)
            else:
                self._make_room(path)
                run_folder.discard_picture(path)
            try:
                # The small files that users need most go first, since the disk may fill up.
                self._write_networks(path)
                self._write_config(path)
                self.saved_timesteps = self.algo.total_timesteps
                write_checkpoint(path, content, keep_previous=own)
            finally:
                self._saved_as[path] = run_folder.stamp(path)
            for output in [] if own else run_folder.start_logs(path, self.logger):
                with naming_a_full_disk():
                    output.close()

    def _was_loaded_from(self, folder: pathlib.Path) -> bool:
        return self.origin == (folder, run_folder.stamp(folder))

    def _make_room(self, folder: pathlib.Path) -> None:
        """Put out of harm's way whatever the folder holds that is not an earlier state of this model."""
        leave_users_files(folder)
        if self._was_loaded_from(folder):
            if is_ahead_of_its_checkpoint(folder):
                aside = set_aside(folder, copy=True)
                run_folder.discard_results(folder)
                warnings.warn(f"The run had got further. Its newer policy and logs are kept in {aside}.", stacklevel=3)
        elif self._saved_as.get(folder) != run_folder.stamp(folder):
            aside = set_aside(folder)
            if aside:
                warnings.warn(f"{folder} held another run, which is now in {aside}.", stacklevel=3)

    def _write_config(self, folder: pathlib.Path) -> None:
        run_folder.write_config(folder, {**self.get_config(), **self.notes, "saved_steps": self.algo.total_timesteps})

    def _write_networks(self, folder: pathlib.Path) -> None:
        run_folder.write_network(folder / run_folder.POLICY, self._own_policy())
        best = self.algo.best_policy
        if best:
            run_folder.write_network(folder / run_folder.BEST_POLICY, best)

    def _own_policy(self) -> Any:
        """The policy that a saved run stands for."""
        return self.algo.trained_policy

    @classmethod
    def load(cls: type[Self], run: PathLike, env: Any = None, **changes: Any) -> Self:
        """`irl_lib.load`, for a run of this class."""
        model = load(run, env, **changes)
        if not isinstance(model, cls):
            raise UsageError(f"{run} holds a {type(model).__name__}, not a {cls.__name__}. Use irl_lib.load.")
        return model

    def close(self) -> None:
        """End the worker processes and free the graphs. The policy stays usable."""
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, error: object = None, *_: object) -> None:
        self.close()
        if self._log_folder and self.saved_timesteps and error is None:
            try:
                plot(self._log_folder)
            except Exception as cause:  # the run itself is whole
                reason = cause if isinstance(cause, UsageError) else f"{type(cause).__name__}: {cause}"
                warnings.warn(f"The run has no picture. {reason}", stacklevel=2)


def load(run: PathLike, env: Any = None, *, env_kwargs: dict[str, Any] | None = None, **changes: Any) -> Any:
    """Make the model of a run's checkpoint again, ready to learn on. `model.log_to(run)` then continues that folder.

    Files never import code. So import your own classes first, or pass them (`algo=MyTRPO`), and pass `env` again
    if it was a function or an instance. `changes` may also hold settings that do not decide what has been learned,
    such as `workers`.
    """
    return restore_model(Model, run, env, env_kwargs, changes)


def class_in(family: Any, part: str, value: Any) -> Any:
    """The member of a `family` of classes that the setting `part` gives, as a class or by its name."""
    if isinstance(value, str):
        return family.named(value) if issubclass(family, Model) else family.subclass_named(value)
    if not (isinstance(value, type) and issubclass(value, family)):
        raise UsageError(
            f"{part} takes a subclass of {family.__name__}, its name, a dict of settings, or one that is already "
            f"made, not {value!r}."
        )
    return value


def settings_of(**parts: Configurable) -> dict[str, Any]:
    """Each part's class name and settings, under the keys that `--set` takes."""
    settings: dict[str, Any] = {}
    for role, part in parts.items():
        settings[role] = type(part).__name__
        settings.update({f"{role}.{name}": value for name, value in part.get_settings().items()})
    return settings
