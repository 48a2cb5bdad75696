"""Stepping a group of environments with one forward pass of the policy for each step, and cutting that into paths."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np

from irl_lib.envs.info import TRUE_REWARD, as_number
from irl_lib.envs.source import EnvSource
from irl_lib.policies.base import Policy
from irl_lib.samplers.faults import StepTimer, all_finite, bad_observation, first_bad_row
from irl_lib.samplers.paths import Path
from irl_lib.samplers.starts import DemoStarts


class Piece(NamedTuple):
    """Where one path lies among an environment's steps of a batch, and how it ends."""

    start: int
    end: int
    #: How many steps the episode has had at the end.
    timestep: int
    last_observation: np.ndarray
    last_memory: np.ndarray
    terminated: bool
    truncated: bool
    success: bool | None


class Rollout:
    """Environments with their episodes in flight. Each has its number in `agent_ids`, and its own random stream.

    The first episodes are cut at evenly spread lengths. Otherwise episodes of equal length would run in step,
    and each batch would show the learner and the discriminator just one phase of them.
    """

    def __init__(
        self,
        source: EnvSource,
        agent_ids: Sequence[int],
        rngs: Sequence[np.random.Generator],
        n_envs: int,
        timer: StepTimer,
        log_info: Sequence[str],
    ) -> None:
        self._source, self._agent_ids, self._rngs, self._n_envs = source, agent_ids, rngs, n_envs
        self._timer, self._log_info = timer, log_info
        #: The entries of the environment's `info` that are noted at each step.
        self._noted = [*log_info, *([TRUE_REWARD] if source.has_learned_reward else [])]
        self._observations: np.ndarray | None = None
        self._open()

    def _open(self) -> None:
        """Make the environments."""
        raise NotImplementedError

    def _reset(self, seeds: list[int]) -> np.ndarray:
        """Start an episode in each environment, and return their flat observations."""
        raise NotImplementedError

    def _timestep(self, index: int) -> int:
        """How many steps an environment's episode has had."""
        raise NotImplementedError

    def _run(self, batch: Batch, observations: np.ndarray, steps: int, whole_episodes: bool) -> np.ndarray | None:
        """Fill the batch. Returns the observations to go on from, or None if all episodes must start anew."""
        raise NotImplementedError

    def close(self) -> None:
        """Close the environments."""
        raise NotImplementedError

    def forget_episodes(self) -> None:
        """Have the next batch start new episodes."""
        self._observations = None

    def collect(self, policy: Policy, steps: int, whole_episodes: bool, starts: DemoStarts | None = None) -> list[Path]:
        """Take `steps` steps in each environment, and with `whole_episodes` go on to the episode's end."""
        self._starts = starts
        # If this batch is interrupted, the next one starts new episodes.
        observations, self._observations = self._observations, None
        if observations is None:
            limit = self._source.spaces.max_pathlength
            self._first_cuts = [limit * agent_id // self._n_envs for agent_id in self._agent_ids]
            observations = self._reset([int(rng.integers(2**31)) for rng in self._rngs])
            self._timer.rest()  # the policy's first call may import TensorFlow
            self._check(observations)
            if policy.row_dtype != np.float32:
                observations = observations.astype(policy.row_dtype)
            self._memory = np.zeros((len(observations), policy.memory_size), np.float32)
        batch = Batch(policy, len(self._agent_ids))
        following = self._run(batch, observations, steps, whole_episodes)
        paths = batch.paths(self._agent_ids, self._log_info, self._source.has_learned_reward)
        self._observations = following
        self._timer.rest()
        return paths

    def _act(self, batch: Batch, observations: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Note the policy's next step in the batch. Returns the clipped actions, and the memory after them."""
        row = len(batch.observations) % steps
        if row == 0:
            self._noise = np.stack([batch.policy.noise(rng, steps) for rng in self._rngs], axis=1)
        actions, dist, memory = batch.policy.step(observations, self._memory, self._noise[row])
        if not all_finite(actions):
            index = first_bad_row(actions)
            raise _bad_action(self._agent_ids[index], self._timestep(index))
        if memory.size:
            dist, self._memory = {**dist, "memory": self._memory}, memory.copy()
        batch.observations.append(observations)
        batch.actions.append(actions)
        batch.dists.append(dist)
        return self._source.spaces.action.clip(actions), memory

    def _notes(self, info: dict[str, Any]) -> list[float]:
        return [as_number(info.get(key)) for key in self._noted]

    def _check(self, rows: np.ndarray, first: int = 0, timestep: int | None = None) -> None:
        """Refuse NaN in the observations of the environments from number `first` on."""
        if not all_finite(rows):
            index = first + first_bad_row(rows)
            raise bad_observation(f"Environment {self._agent_ids[index]}", timestep or self._timestep(index))


class SeparateRollout(Rollout):
    """Environments that are stepped one after the other."""

    def _open(self) -> None:
        self._envs = [self._timer.watch(self._source.make(), agent_id) for agent_id in self._agent_ids]

    def _reset(self, seeds: list[int]) -> np.ndarray:
        flatten = self._source.spaces.observation.flatten_one
        rows = np.array([flatten(env.reset(seed)) for env, seed in zip(self._envs, seeds)])
        for index in range(len(rows)):
            self._move_start(rows, index)
        return rows

    def _move_start(self, observations: np.ndarray, index: int) -> None:
        if self._starts:
            observations[index] = self._starts.move(self._envs[index], observations[index], self._rngs[index])

    def _timestep(self, index: int) -> int:
        return int(self._envs[index].timestep)

    def _run(self, batch: Batch, observations: np.ndarray, steps: int, whole_episodes: bool) -> np.ndarray:
        write, noted = self._source.spaces.observation.write_row, self._noted
        cuts, starts = self._first_cuts, [0] * len(self._envs)
        running = [(index, env, batch.rewards[index].append) for index, env in enumerate(self._envs)]
        t = 0
        while running:
            actions, memory = self._act(batch, observations, steps)
            # Splitting the actions here is quicker than between the steps, each of which empties the CPU's caches.
            own_actions, observations, t, finished = list(actions), observations.copy(), t + 1, []
            batch_is_full = t >= steps
            for index, env, note_reward in running:
                observation, reward, terminated, truncated = env.step(own_actions[index])
                note_reward(reward)
                write(observations, index, observation)
                if noted:
                    batch.notes[index].append(self._notes(env.info))
                ended = terminated or truncated or (env.timestep == cuts[index] and not whole_episodes)
                if not (ended or (batch_is_full and not whole_episodes)):
                    continue
                last = observations[index].copy()
                piece = Piece(starts[index], t, env.timestep, last, memory[index], terminated, truncated, env.success)
                batch.pieces[index].append(piece)
                starts[index] = t
                if ended:
                    self._check(last[None], index)
                    cuts[index] = self._memory[index] = 0
                    write(observations, index, env.reset())
                    self._move_start(observations, index)
                if batch_is_full:
                    finished.append(index)
            if finished:
                running = [entry for entry in running if entry[0] not in finished]
            self._check(observations)
        return observations

    def close(self) -> None:
        for env in self._envs:
            env.close()


class VectorRollout(Rollout):
    """The copies of one vector environment."""

    def _open(self) -> None:
        self._vector = self._source.make_vector()

    def _reset(self, seeds: list[int]) -> np.ndarray:
        self._timer.run(self._vector.reset, seeds, self._agent_ids[0], 0)
        return self._source.spaces.observation.flatten_all(self._vector.observations, self._vector.width)

    def _timestep(self, index: int) -> int:
        return int(self._vector.timesteps[index])

    def _run(self, batch: Batch, observations: np.ndarray, steps: int, whole_episodes: bool) -> np.ndarray | None:
        vector, space, width = self._vector, self._source.spaces.observation, self._vector.width
        # A cut is not worth it where the copy would then have to wait.
        cuts = np.array(self._first_cuts) * (vector.resets_single_copies and not whole_episodes)
        wanted, taken, starts, rewards = np.ones(width, bool), np.zeros(width, int), np.zeros(width, int), []

        def advance(actions: np.ndarray) -> Any:
            return vector.step(actions, self._log_info, cuts, wanted)

        # Steps that only reset a copy are made up for, so that the batch has its size.
        while wanted.any() if whole_episodes else taken.sum() < steps * width:
            actions, memory = self._act(batch, observations, steps)
            step = self._timer.run(advance, actions, self._agent_ids[0], self._timestep(0) + 1)
            rewards.append(step.rewards)
            t = len(rewards)
            taken += step.counted
            observations = space.flatten_all(vector.observations, width, observations.dtype)
            self._check(observations)
            for index in range(width) if self._noted else ():
                batch.notes[index].append(self._notes(step.infos[index] if step.infos else {}))
            for index, (value, success) in step.endings.items():
                if wanted[index]:
                    last = np.empty_like(observations[:1])
                    space.write_row(last, 0, value)
                    self._check(last, index, step.timesteps[index])
                    flags = bool(step.terminated[index]), bool(step.truncated[index])
                    piece = Piece(starts[index], t, step.timesteps[index], last[0], memory[index], *flags, success)
                    batch.pieces[index].append(piece)
                    wanted[index] = not (whole_episodes and taken[index] >= steps)
                cuts[index] = self._first_cuts[index] = 0
            fresh = vector.timesteps == 0
            starts[fresh], self._memory[fresh] = t, 0
        batch.rewards = list(np.array(rewards).T)
        if whole_episodes:
            return None  # the copies that finished first have run on unseen
        for index in np.flatnonzero(starts < t).tolist():
            ending = observations[index], memory[index], False, False, vector.success[index]
            batch.pieces[index].append(Piece(starts[index], t, vector.timesteps[index], *ending))
        return observations

    def close(self) -> None:
        self._vector.close()


class Batch:
    """What happens during one batch, until it is cut into paths."""

    def __init__(self, policy: Policy, environments: int) -> None:
        self.policy = policy
        # For each step, the rows of all environments.
        self.observations: list[np.ndarray] = []
        self.actions: list[np.ndarray] = []
        self.dists: list[dict[str, np.ndarray]] = []
        # For each environment, its steps.
        self.rewards: list[Any] = [[] for _ in range(environments)]
        self.notes: list[list[list[float]]] = [[] for _ in range(environments)]
        self.pieces: list[list[Piece]] = [[] for _ in range(environments)]

    def paths(self, agent_ids: Sequence[int], log_info: Sequence[str], has_learned_reward: bool) -> list[Path]:
        """The paths, in the order of their environments."""
        observations, actions = _by_env(self.observations), _by_env(self.actions)
        info = {name: _by_env([dist[name] for dist in self.dists]) for name in self.dists[0]}
        paths = []
        for index, agent_id in enumerate(agent_ids):
            rewards, notes = np.array(self.rewards[index]), np.array(self.notes[index])
            for piece in self.pieces[index]:
                span = slice(piece.start, piece.end)
                rows = index, span
                path: Path = {
                    "observations": observations[rows],
                    "next_observations": np.concatenate([observations[rows][1:], piece.last_observation[None]]),
                    "actions": actions[rows],
                    "rewards": rewards[span],
                    "raw_rewards": rewards[span].copy(),
                    "info": {name: values[rows] for name, values in info.items()},
                    "timesteps": np.arange(piece.timestep - (piece.end - piece.start), piece.timestep),
                    "terminated": piece.terminated,
                    "truncated": piece.truncated,
                    "agentid": agent_id,
                }
                if piece.last_memory.size:
                    path["next_memory"] = piece.last_memory
                if piece.success is not None:
                    path["success"] = piece.success
                if log_info:
                    path["env_info"] = {key: notes[span, column] for column, key in enumerate(log_info)}
                if has_learned_reward:
                    path["reported_rewards"] = notes[span, -1]
                # A discrete action looks sound even if it was drawn from NaN.
                logits = path["info"].get("action_dist_logits")
                if logits is not None and not all_finite(logits.max(axis=-1)):
                    raise _bad_action(agent_id, path["timesteps"][first_bad_row(logits.max(axis=-1))])
                paths.append(path)
        return paths


def _bad_action(agent_id: int, steps_before: int) -> FloatingPointError:
    return FloatingPointError(
        f"The policy gave a NaN or infinite action for environment {agent_id} at step {steps_before + 1} of an episode."
    )


def _by_env(steps: list[np.ndarray]) -> np.ndarray:
    """T arrays of (environments, …) -> (environments, T, …)."""
    return np.ascontiguousarray(np.array(steps).swapaxes(0, 1))
