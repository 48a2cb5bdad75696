"""The worker that steps several environments for each forward pass of the policy."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from irl_lib.envs.source import EnvSource, take_simulator_messages
from irl_lib.errors import UsageError
from irl_lib.policies.base import Policy
from irl_lib.samplers.faults import StepTimer, all_finite, first_bad_row
from irl_lib.samplers.paths import Path
from irl_lib.workers.tasks import SamplingResult, Worker


class Sampler(Worker):
    """Owns the environments numbered `agent_ids`, of `n_envs`. Each has its own random stream, wherever it runs.

    The first episodes are cut at evenly spread lengths. Otherwise episodes of equal length would run in step,
    and each batch would show the learner and the discriminator just one phase of them.
    """

    step_timeout: float | None = None
    _step_timer: StepTimer | None = None

    def __init__(
        self, source: EnvSource, policy: Policy, agent_ids: Sequence[int], n_envs: int, seed: Sequence[int]
    ) -> None:
        self._source = source
        self._policy = policy
        self._agent_ids = agent_ids
        self._n_envs = n_envs
        self._rngs = [np.random.default_rng([*seed, agent_id]) for agent_id in agent_ids]
        self._envs: list[Any] = []
        self._spare: Any = None
        self._observations: np.ndarray | None = None

    def on_put_params(self, weights: Any) -> SamplingResult:
        self._policy.set_weights(weights)
        return SamplingResult()

    def on_put_policy(self, policy: Policy) -> SamplingResult:
        self._policy = policy
        return SamplingResult()

    def on_run_job(self, job: Callable[[Any], Any]) -> Any:
        """Return `job(env)`, for an environment that training does not use."""
        if self._spare is None:
            self._spare = self._timer.watch(self._source.make(), self._agent_ids[0])
        if self._source.is_instance:
            self._observations = None  # the job takes over the episode in flight
        try:
            return job(self._spare)
        finally:
            self._timer.rest()

    @property
    def _timer(self) -> StepTimer:
        # Made late, since `step_timeout` and `promise` are set after the constructor.
        if self._step_timer is None:
            self._step_timer = StepTimer(self.step_timeout, self._agent_ids, self.promise)
        return self._step_timer

    def on_set_external_policy_values(self, values: Any) -> SamplingResult:
        self._policy.set_external_values(values)
        return SamplingResult()

    def on_rebuild_net(self, extra_options: int, stop_old_option_gradients: bool, weights: Any) -> SamplingResult:
        self._policy.rebuild_net(extra_options, stop_old_option_gradients, np.random.default_rng(0))
        return self.on_put_params(weights)

    def on_set_env(self, env: EnvSource) -> SamplingResult:
        self._source = env
        return self.on_kill()

    def on_kill(self) -> SamplingResult:
        for env in filter(None, [*self._envs, self._spare]):
            env.close()
        self._envs, self._spare, self._observations = [], None, None
        return SamplingResult()

    def on_collect_samples(self, steps: int, whole_episodes: bool = False) -> SamplingResult:
        """Take `steps` steps in each environment, and with `whole_episodes` go on to the episode's end."""
        if not self._envs:
            self._envs = [self._timer.watch(self._source.make(), agent_id) for agent_id in self._agent_ids]
        # If this batch is interrupted, the next one starts new episodes.
        observations, self._observations = self._observations, None
        if observations is None:
            limit = self._source.spaces.max_pathlength
            self._first_cuts = [limit * agent_id // self._n_envs for agent_id in self._agent_ids]
            first = [env.reset(int(rng.integers(2**31))) for env, rng in zip(self._envs, self._rngs)]
            self._timer.rest()  # the policy's first call may import TensorFlow
            observations = np.array([self._source.spaces.observation.flatten_one(value) for value in first])
            observations = observations.astype(self._policy.row_dtype)
            self._memory = np.zeros((len(first), self._policy.memory_size), np.float32)
            self._check_observations(observations)
        paths, self._observations = self._roll_out(observations, steps, whole_episodes)
        self._timer.rest()
        return SamplingResult(paths, take_simulator_messages())

    def _roll_out(self, observations: np.ndarray, steps: int, whole_episodes: bool) -> tuple[list[Path], np.ndarray]:
        policy, spaces = self._policy, self._source.spaces
        flatten = spaces.observation.flatten_one
        seen, taken, dists = [], [], []
        rewards: list[list[float]] = [[] for _ in self._envs]
        # For each environment: (end of the path, position in the episode there, what comes next, the two flags).
        ends: list[list[tuple[int, int, np.ndarray, np.ndarray, bool, bool]]] = [[] for _ in self._envs]
        running, t = dict(enumerate(self._envs)), 0
        while running:
            if t % steps == 0:
                noise = np.stack([policy.noise(rng, steps) for rng in self._rngs], axis=1)
            actions, dist, memory = policy.step(observations, self._memory, noise[t % steps])
            if not all_finite(actions):
                index = first_bad_row(actions)
                raise _bad_action(self._agent_ids[index], self._envs[index].timestep)
            if memory.size:
                dist, self._memory = {**dist, "memory": self._memory}, memory.copy()
            seen.append(observations)
            taken.append(actions)
            dists.append(dist)
            observations, clipped, t = observations.copy(), spaces.action.clip(actions), t + 1
            for index, env in list(running.items()):
                observation, reward, terminated, truncated = env.step(clipped[index])
                rewards[index].append(reward)
                observations[index] = flatten(observation)
                ended = terminated or truncated or (env.timestep == self._first_cuts[index] and not whole_episodes)
                enough = t >= steps and (ended or not whole_episodes)
                if ended or enough:
                    ends[index].append(
                        (t, env.timestep, observations[index].copy(), memory[index], terminated, truncated)
                    )
                if ended:
                    self._check_observations(observations[index : index + 1], index)
                    self._first_cuts[index] = self._memory[index] = 0
                    observations[index] = flatten(env.reset())
                if enough:
                    del running[index]
            self._check_observations(observations)
        info = {name: _by_env([dist[name] for dist in dists]) for name in dists[0]}
        return self._cut(_by_env(seen), _by_env(taken), info, rewards, ends), observations

    def _check_observations(self, rows: np.ndarray, offset: int = 0) -> None:
        if not all_finite(rows):
            index = offset + first_bad_row(rows)
            timestep = self._envs[index].timestep
            when = f"at step {timestep} of an episode" if timestep else "at a reset"
            raise UsageError(f"Environment {self._agent_ids[index]} gave a NaN or infinite observation {when}.")

    def _cut(
        self, observations: np.ndarray, actions: np.ndarray, info: Path, rewards: list[Any], ends: list[Any]
    ) -> list[Path]:
        paths = []
        for index, agent_id in enumerate(self._agent_ids):
            start, earned = 0, np.array(rewards[index])
            for end, timestep, last, memory, terminated, truncated in ends[index]:
                rows = index, slice(start, end)
                path = {
                    "observations": observations[rows],
                    "next_observations": np.concatenate([observations[rows][1:], last[None]]),
                    "actions": actions[rows],
                    "rewards": earned[start:end],
                    "raw_rewards": earned[start:end].copy(),
                    "info": {name: values[rows] for name, values in info.items()},
                    "timesteps": np.arange(timestep - (end - start), timestep),
                    "terminated": terminated,
                    "truncated": truncated,
                    "agentid": agent_id,
                }
                if memory.size:
                    path["next_memory"] = memory
                # A discrete action looks sound even if it was drawn from NaN.
                logits = path["info"].get("action_dist_logits")
                if logits is not None and not all_finite(logits.max(axis=-1)):
                    raise _bad_action(agent_id, path["timesteps"][first_bad_row(logits.max(axis=-1))])
                paths.append(path)
                start = end
        return paths


def _bad_action(agent_id: int, steps_before: int) -> FloatingPointError:
    return FloatingPointError(
        f"The policy gave a NaN or infinite action for environment {agent_id} at step {steps_before + 1} of an episode."
    )


def _by_env(steps: list[np.ndarray]) -> np.ndarray:
    """T arrays of (environments, …) -> (environments, T, …)."""
    return np.ascontiguousarray(np.array(steps).swapaxes(0, 1))
