"""The suite's small tasks, and its scripted experts. Importing this registers the tasks.

Fetch and the maze need `gymnasium-robotics`, and the Box2D tasks `Box2D` and `pygame`.
"""

from __future__ import annotations

import contextlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

with contextlib.suppress(ImportError):
    import mujoco
    from gymnasium_robotics.utils import mujoco_utils

    class _PlainJointTypes:
        """MuJoCo 4's joint types no longer equal the integers that gymnasium-robotics 1.4.2 compares them with."""

        mjtJoint = type("Joints", (), {name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})

        def __getattr__(self, name: str) -> Any:
            return getattr(mujoco, name)

    mujoco_utils.mujoco = _PlainJointTypes()


class SmallTask(gymnasium.Env):
    """A subclass writes `start`, `observe`, and `move`, which returns the reward."""

    finished = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.start(self.np_random)
        return np.float32(self.observe()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = self.move(action if isinstance(self.action_space, Discrete) else np.clip(action, -1, 1))
        return np.float32(self.observe()), float(reward), self.finished, False, {}


class Battery(SmallTask):
    """Charge when power is cheap and discharge when it is dear. Only 1 of the 49 columns follows the actions."""

    observation_space, action_space = Box(-np.inf, np.inf, (49,)), Box(-1, 1, (1,))

    def start(self, rng: np.random.Generator) -> None:
        self.prices = 1 + 0.3 * np.sin(2 * np.pi * np.arange(300) / 24) + 0.1 * rng.standard_normal(300)
        self.charge = 0.5

    def observe(self) -> np.ndarray:
        return np.r_[self.charge, self.prices[:48]]

    def move(self, action: np.ndarray) -> float:
        before, price, self.prices = self.charge, self.prices[0], self.prices[1:]
        self.charge = min(max(before + action[0] / 4, 0.0), 1.0)
        return (before - self.charge) * (price - 1)


class Corner(SmallTask):
    """Reach (9, 9) on a grid. Its `state` is whole numbers, which nobody may overwrite."""

    observation_space, action_space = Box(0, 9, (2,)), Discrete(4)

    def start(self, rng: np.random.Generator) -> None:
        self.state, self.finished = rng.integers(0, 7, 2), False

    def observe(self) -> np.ndarray:
        return self.state

    def move(self, action: int) -> float:
        self.state[action % 2] = min(max(self.state[action % 2] + (1 if action < 2 else -1), 0), 9)
        self.finished = bool(self.state.min() == 9)
        return -1


class Puck(SmallTask):
    """Bring a sliding puck to a random goal."""

    observation_space, action_space = Box(-np.inf, np.inf, (6,)), Box(-1, 1, (2,))

    def start(self, rng: np.random.Generator) -> None:
        (self.position, self.goal), self.velocity = rng.uniform(-1, 1, (2, 2)), np.zeros(2)

    def observe(self) -> np.ndarray:
        return np.r_[self.velocity, self.position, self.goal]

    def move(self, action: np.ndarray) -> float:
        self.velocity += 0.1 * (action - self.velocity)
        self.position += 0.15 * self.velocity
        return -np.hypot(*self.position - self.goal)


class Skills(SmallTask):
    """A point mass whose last column says what to do: 0 is to orbit the unit circle, and 1 to park at the origin."""

    observation_space, action_space = Box(-np.inf, np.inf, (5,)), Box(-1, 1, (2,))

    def start(self, rng: np.random.Generator) -> None:
        self.position, self.velocity, self.parks = rng.uniform(-1.5, 1.5, 2), np.zeros(2), rng.integers(2)

    def observe(self) -> np.ndarray:
        return np.r_[self.position, self.velocity, self.parks]

    def move(self, action: np.ndarray) -> float:
        self.velocity = 0.8 * self.velocity + 0.3 * action
        self.position += 0.1 * self.velocity
        return np.exp(-2 * np.hypot(*self.velocity - skill_velocity(self.position, self.parks)))


def skill_velocity(position: np.ndarray, parks: bool) -> np.ndarray:
    if parks:
        return np.clip(-1.5 * position, -1, 1)
    radius = np.hypot(*position) + 1e-6
    outward = position / radius
    return np.array([-outward[1], outward[0]]) + 1.5 * (1 - radius) * outward


for task, limit in ((Battery, 240), (Corner, 50), (Puck, 60), (Skills, 100)):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=limit)


def reacher_expert(state: np.ndarray) -> np.ndarray:
    """A PD controller on the joint angles that put the fingertip on the target. The links are 10 and 11 cm long."""
    target = complex(*state[4:6])
    elbow = min(np.arccos(np.clip((abs(target) ** 2 - 0.0221) / 0.022, -1, 1)), 2.95)
    shoulder, bend = state[:2] + 1j * state[2:4]
    errors = np.angle(target / (0.1 + 0.11 * np.exp(1j * elbow)) / shoulder), elbow - np.angle(bend)
    return 0.4 * np.array(errors) - 0.075 * state[6:8]


def fetch_expert(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Come down on the block with open fingers, close them, and carry it to the goal."""
    gripper, block, _, fingers, _ = np.split(observation["observation"], [3, 6, 9, 11])
    offset, opening = block - gripper, fingers.sum()
    distance = np.linalg.norm(offset)
    if distance >= (0.02 if opening < 0.09 else 0.012):
        offset[2] += np.clip(3 * (np.hypot(*offset[:2]) - 0.008), 0, 0.06)
        return np.append(12 * offset, 1)
    return np.append(8 * (observation["desired_goal"] - block if opening < 0.056 else offset), -1)


def maze_expert(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Go from cell to cell along the U, and then to the goal."""
    corridor = np.array([(-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)])
    (position, velocity), goal = observation["observation"].reshape(2, 2), observation["desired_goal"]
    own, goals = (abs(corridor - point).max(axis=1).argmin() for point in (position, goal))
    aim = goal if own == goals else corridor[own + (1 if goals > own else -1)]
    return 4 * (aim - position) - velocity


def blackjack_expert(hand: tuple[int, int, int]) -> int:
    total, shown, has_ace = hand
    return int(total < (18 if has_ace else 12 if 2 <= shown <= 6 else 17))


#: For each task, its expert and the number of demonstrations.
EXPERTS = {
    "Reacher-v5": (reacher_expert, 25),
    "FetchPickAndPlace-v4": (fetch_expert, 25),
    "PointMaze_UMaze-v3": (maze_expert, 25),
    "Puck-v0": (lambda state: 4 * (state[4:] - state[2:4]) - 3 * state[:2], 20),
    "Battery-v0": (lambda state: [8 - 8 * state[1]], 30),
    "Blackjack-v1": (blackjack_expert, 1000),
    "Corner-v0": (lambda state: int(state[0] == 9), 20),
    "Acrobot-v1": (lambda state: 2 if state[5] > 0 else 0, 60),
    "Skills-v0": (lambda state: (skill_velocity(state[:2], state[4] > 0.5) - 0.8 * state[2:4]) / 0.3, 20),
}
