"""The MuJoCo tasks under other gravity, such as `HopperGravityHalf-v5`. Importing this registers them."""

from __future__ import annotations

import functools
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

SCALES = {"Half": 0.5, "ThreeQuarters": 0.75, "OneAndQuarter": 1.25, "OneAndHalf": 1.5}
_TASKS: list[Any] = []


def make_mujoco_task(task: str, gravity_scale: float, **kwargs: Any) -> Any:
    """The task of that entry point, with its gravity multiplied."""
    return _scaled(task)(gravity_scale=gravity_scale, **kwargs)


@functools.lru_cache(maxsize=None)
def _scaled(task: str) -> Any:
    """A subclass of the task. A copy of a MuJoCo task is built anew from its arguments, so the scale must be one."""
    # `task` is a keyword of the environment, so a run's files can replace it.
    if task not in _TASKS:
        raise ValueError(f"task must be the entry point of one of gymnasium's MuJoCo tasks, not {task!r}")
    base: Any = load_env_creator(task)

    class Scaled(base):
        def __init__(self, gravity_scale: float, **kwargs: Any) -> None:
            super().__init__(**kwargs)
            self.model.opt.gravity[:] *= gravity_scale
            self._recipe = functools.partial(make_mujoco_task, task, gravity_scale, **kwargs)

        def __reduce__(self) -> tuple[Any, tuple[()]]:
            return self._recipe, ()

    Scaled.__name__ = base.__name__
    return Scaled


for _spec in list(gymnasium.registry.values()):
    if str(_spec.entry_point).startswith("gymnasium.envs.mujoco.") and (_spec.version or 0) >= 4:
        _TASKS.append(_spec.entry_point)
        for _word, _scale in SCALES.items():
            gymnasium.register(
                f"{_spec.name}Gravity{_word}-v{_spec.version}",
                f"{__name__}:make_mujoco_task",
                max_episode_steps=_spec.max_episode_steps,
                kwargs={**_spec.kwargs, "task": _spec.entry_point, "gravity_scale": _scale},
            )
