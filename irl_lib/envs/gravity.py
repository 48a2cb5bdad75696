"""The MuJoCo tasks under other gravity, such as `HopperGravityHalf-v5`. Importing this registers them."""

from __future__ import annotations

from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

SCALES = {"Half": 0.5, "ThreeQuarters": 0.75, "OneAndQuarter": 1.25, "OneAndHalf": 1.5}


def make_mujoco_task(task: str, gravity_scale: float, **kwargs: Any) -> Any:
    """The task of that entry point, with its gravity multiplied."""
    env: Any = load_env_creator(task)(**kwargs)
    env.model.opt.gravity[:] *= gravity_scale
    return env


for _spec in list(gymnasium.registry.values()):
    if str(_spec.entry_point).startswith("gymnasium.envs.mujoco.") and (_spec.version or 0) >= 4:
        for _word, _scale in SCALES.items():
            gymnasium.register(
                f"{_spec.name}Gravity{_word}-v{_spec.version}",
                f"{__name__}:make_mujoco_task",
                max_episode_steps=_spec.max_episode_steps,
                kwargs={**_spec.kwargs, "task": _spec.entry_point, "gravity_scale": _scale},
            )
