"""What users do with any learner or trainer: learn, evaluate, log, save and close."""

from __future__ import annotations

import contextlib
import pathlib
from typing import Any, Callable, ClassVar, TypeVar

from irl_lib.logger import Logger, PathLike, Row
from irl_lib.runs import folder as run_folder
from irl_lib.runs.progress import Progress
from irl_lib.settings import Configurable, count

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
        self._log_folder: pathlib.Path | None = None

    def step(self) -> tuple[int, list[dict[str, Any]]]:
        """One iteration. Returns its number and its paths."""
        raise NotImplementedError

    @property
    def history(self) -> list[Row]:
        """The metrics of every iteration so far."""
        return self.logger.history

    def learn(self: Self, steps: int, callback: Callable[[Row], Any] | None = None, progress: bool = True) -> Self:
        """Train for `steps` more environment steps, rounded up to whole batches.

        `callback` gets each iteration's metrics, and stops the run by returning False.
        """
        steps = count(1).check("steps", steps)
        start = self.algo.total_timesteps
        with contextlib.ExitStack() as stack:
            stack.callback(self.logger.close)
            stack.enter_context(self.algo.budget(steps))
            bar = stack.enter_context(contextlib.closing(Progress(steps, self._progress_note()))) if progress else None
            while self.algo.total_timesteps < start + steps:
                self.step()
                if bar:
                    bar.show(self.algo.total_timesteps - start, self.history[-1])
                verdict = callback(dict(self.history[-1])) if callback else None
                if verdict is not None and not verdict:
                    break
        return self

    def _progress_note(self) -> str:
        return ""

    def evaluate(self, episodes: int = 10, seed: int = 0, deterministic: bool = True) -> dict[str, float]:
        """The policy's `mean_return`, `std_return` and `mean_length` over fresh episodes, by default without noise."""
        return self.algo.evaluate(episodes, seed, deterministic)

    def get_config(self) -> dict[str, Any]:
        """The content of config.json."""
        raise NotImplementedError

    def log_to(self, folder: PathLike) -> None:
        """Write config.json now, and debug.log, progress.csv and TensorBoard events as the run goes.

        A folder that already holds a run is refused.
        """
        run_folder.check_unused(folder)
        self._log_folder = run_folder.make_folder(folder)
        run_folder.write_config(self._log_folder, {**self.get_config(), **self.notes})
        self.logger.outputs += run_folder.start_logs(self._log_folder, self.logger)

    def save(self, folder: PathLike) -> None:
        """Write the policy, the settings and the logs so far. They replace those of an earlier `save`."""
        path = run_folder.make_folder(folder)
        self._write_networks(path)
        run_folder.write_config(path, {**self.get_config(), **self.notes})
        if path != self._log_folder:
            for output in run_folder.start_logs(path, self.logger):
                output.close()

    def _write_networks(self, folder: pathlib.Path) -> None:
        run_folder.write_network(folder / run_folder.POLICY, self.algo.trained_policy)

    def close(self) -> None:
        """End the worker processes and free the graphs. The policy stays usable."""
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def settings_of(**parts: Configurable) -> dict[str, Any]:
    """Each part's class name and settings, under the keys that `--set` takes."""
    settings: dict[str, Any] = {}
    for role, part in parts.items():
        settings[role] = type(part).__name__
        settings.update({f"{role}.{name}": value for name, value in part.get_settings().items()})
    return settings
