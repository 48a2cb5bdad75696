"""What users do with any learner or trainer: learn, evaluate, log, save and close."""

from __future__ import annotations

import contextlib
import pathlib
import time
import warnings
from typing import Any, Callable, ClassVar, Iterator, TypeVar

from irl_lib.algos.core.checkpoints import checkpoint_content, load
from irl_lib.algos.core.interrupts import Interrupts
from irl_lib.errors import UsageError
from irl_lib.logger import Logger, PathLike, Row, naming_a_full_disk
from irl_lib.runs import folder as run_folder
from irl_lib.runs.advice import Adviser
from irl_lib.runs.checkpoint import write_checkpoint
from irl_lib.runs.lock import FolderLock
from irl_lib.runs.pictures import plot
from irl_lib.runs.progress import Progress
from irl_lib.settings import Configurable

Self = TypeVar("Self", bound="Model")


class Model(Configurable):
    """A training loop around `step`. `algo` is the learner inside, which for a learner is itself."""

    algo: Any
    logger: Logger
    #: The attributes that a checkpoint holds. A subclass lists only those that it adds.
    checkpointed: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        #: Further entries for config.json.
        self.notes: dict[str, Any] = {}
        #: The folder that `load` made this model from, and its `stamp` then.
        self.origin: tuple[pathlib.Path, list[int]] | None = None
        #: The steps that the last `save` held.
        self.saved_timesteps = 0
        self._log_folder: pathlib.Path | None = None
        self._lock: Any = None
        self._adviser = Adviser()

    def step(self) -> tuple[int, list[dict[str, Any]]]:
        """One iteration. Returns its number and its paths."""
        raise NotImplementedError

    @property
    def history(self) -> list[Row]:
        """The metrics of every iteration so far."""
        return self.logger.history

    def learn(
        self: Self, steps: int | None = None, callback: Callable[[Row], Any] | None = None, progress: bool = True
    ) -> Self:
        """Train for `steps` more environment steps, rounded up to whole batches. None finishes the last call.

        `callback` gets each iteration's metrics, and stops the run by returning False.
        After `log_to`, the folder gets a checkpoint at intervals, and whenever this call ends.
        """
        algo = self.algo
        if steps is None and algo.plan and algo.plan[1] <= algo.total_timesteps:
            return self
        with contextlib.ExitStack() as stack:
            interrupts = stack.enter_context(Interrupts()) if self._log_folder else Interrupts()
            stack.callback(self.logger.close)
            if self._lock:
                self._lock.acquire()
            stack.enter_context(algo.budget(steps))
            start, end = algo.total_timesteps, algo.plan[1]
            checkpoint = stack.enter_context(self._checkpoints(interrupts))
            bar = progress and stack.enter_context(contextlib.closing(Progress(end - start, self._progress_note())))
            while algo.total_timesteps < end:
                self.step()
                if bar:
                    bar.show(algo.total_timesteps - start, self.history[-1])
                for advice in self._adviser.advice(self.history[-1], algo.spaces.action):
                    self.logger.log(advice)
                    warnings.warn(advice, stacklevel=2)
                verdict = callback(dict(self.history[-1])) if callback else None
                if verdict is not None and not verdict:
                    break
                checkpoint()
                interrupts.check()
        return self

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
        lock.acquire()
        try:
            resumed = self.origin == (path, run_folder.stamp(path))
            if not resumed:
                run_folder.check_unused(folder)
            # First, so that a run can go on whenever it is killed. This also replaces a damaged checkpoint.
            write_checkpoint(path, checkpoint_content(self), keep_previous=False)
            run_folder.write_config(path, {**self.get_config(), **self.notes})
            self.logger.outputs += [lock, *run_folder.start_logs(path, self.logger, keep_text=resumed)]
        except BaseException:
            lock.close()
            raise
        self._log_folder, self._lock = path, lock
        if resumed:
            self.logger.log(f"Going on from the checkpoint at {self.algo.total_timesteps:,} steps.")

    def save(self, folder: PathLike) -> None:
        """Write a checkpoint, the policy, the settings and the logs so far. They replace those of an earlier `save`."""
        path = run_folder.make_folder(folder)
        own = path == self._log_folder
        lock = self._lock if own else FolderLock(path)
        with contextlib.nullcontext() if lock.held else contextlib.closing(lock):
            lock.acquire()
            write_checkpoint(path, checkpoint_content(self), keep_previous=own)
            if not own:
                run_folder.discard_results(path)
            self._write_networks(path)
            run_folder.write_config(path, {**self.get_config(), **self.notes})
            for output in [] if own else run_folder.start_logs(path, self.logger):
                with naming_a_full_disk():
                    output.close()
        self.saved_timesteps = self.algo.total_timesteps

    def _write_networks(self, folder: pathlib.Path) -> None:
        run_folder.write_network(folder / run_folder.POLICY, self.algo.trained_policy)
        best = self.algo.best_policy
        if best:
            run_folder.write_network(folder / run_folder.BEST_POLICY, best)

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
            except UsageError as cause:  # the run itself is whole
                warnings.warn(f"The run has no picture. {cause}", stacklevel=2)


def settings_of(**parts: Configurable) -> dict[str, Any]:
    """Each part's class name and settings, under the keys that `--set` takes."""
    settings: dict[str, Any] = {}
    for role, part in parts.items():
        settings[role] = type(part).__name__
        settings.update({f"{role}.{name}": value for name, value in part.get_settings().items()})
    return settings
