"""What every policy does: filter its input, act, and hand over its weights."""

from __future__ import annotations

import contextlib
import copy
from typing import Any, ClassVar, Iterator

import numpy as np

from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.network import Network
from irl_lib.nn.ops import NUMPY, Arrays, Ops
from irl_lib.nn.params import flatten, under_prefix, unflatten, with_prefix
from irl_lib.nn.running import RunningMeanStd
from irl_lib.policies.distributions import Categorical, DiagonalGaussian
from irl_lib.settings import Part, count, flag


class Policy(Part, Network):
    """A network from observations to an action distribution. A subclass writes `init_params` and `forward`.

    With `uses_tensorflow = True`, `forward` may call TensorFlow itself, and get its weights from `tf.get_variable` or
    from layers. Samplers then run it in a session. The learner calls `setup`, so sizes come from the environment.
    """

    use_ob_rms: bool = flag(True, doc="Standardise observations by their running statistics, and clip them to ±5.")

    #: The kinds of action space that the class can serve.
    action_kinds: ClassVar[tuple[str, ...]] = ("Box", "Discrete", "MultiDiscrete", "MultiBinary")
    network_methods = ("forward", "trunk", "heads", "option_dists")
    #: What the class can do, from which `irl_lib.algos.core.pairs` tells what it goes with. It gives π(a|s),
    stochastic: ClassVar[bool] = True
    #: its `forward` also gives a `value`,
    predicts_values: ClassVar[bool] = False
    #: it can take a discriminator's gate,
    gated: ClassVar[bool] = False
    #: it remembers earlier steps of the episode,
    has_memory: ClassVar[bool] = False
    #: a gradient passes through that memory along windows of steps,
    unrolls_memory: ClassVar[bool] = False
    #: it has convolutions for images,
    sees_images: ClassVar[bool] = False
    #: its `trunk` gives each layer's activations,
    shows_layers: ClassVar[bool] = False
    #: and it runs options that end themselves.
    chooses_options: ClassVar[bool] = False
    #: The type of the observations in its paths.
    row_dtype: ClassVar[Any] = np.float32
    _held_option: int | None = None

    @classmethod
    def serves(cls, spaces: Spaces) -> bool:
        """Whether the class can act in an environment with these spaces."""
        return spaces.action.kind in cls.action_kinds

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        """Size the policy and draw its first weights."""
        if spaces.action.kind not in self.action_kinds:
            kinds = ", ".join(self.action_kinds)
            raise UsageError(f"{type(self).__name__} serves {kinds} actions, but the environment has {spaces.action}.")
        self.spaces = spaces
        self.refuse_unused()
        self.distribution: Any = (DiagonalGaussian if spaces.action.kind == "Box" else Categorical)(spaces.action)
        self.ob_rms = RunningMeanStd(spaces.observation.size) if self.use_ob_rms else None
        self.params = {name: np.asarray(value, np.float32) for name, value in self.init_params(rng).items()}
        self._rng = np.random.default_rng(rng.integers(2**32))
        self.reset()

    def _run_once(self) -> None:
        self.dist_info(np.zeros((2, self.spaces.observation.size), self.row_dtype))

    @property
    def memory_size(self) -> int:
        """How many numbers `step` carries from one step of an episode to the next. They start at zero."""
        return 0

    def reset(self) -> None:
        """Start a new episode for `act`. Only a policy with a memory needs it."""
        self._memory = np.zeros((1, self.memory_size), np.float32)

    def init_params(self, rng: np.random.Generator) -> Arrays:
        """The first weights, by name, apart from those that `forward` asks TensorFlow for."""
        return self._no_params()

    def forward(self, ops: Ops, params: Arrays, inputs: Arrays) -> Arrays:
        """The distribution for `inputs["observations"]`, which are filtered (N, size) rows.

        Returns `action_dist_mu` and `action_dist_logstd` for Box actions, else `action_dist_logits`.
        Any further (N, …) entries go to the paths' `info`.
        """
        raise NotImplementedError

    def inputs(self, observations: np.ndarray) -> Arrays:
        """What `forward` sees of flat observations. No gradient passes through here."""
        if self.ob_rms:
            return {"observations": self.ob_rms(observations)}
        is_bytes = getattr(observations, "dtype", None) == np.uint8
        return {"observations": observations.astype(np.float32) if is_bytes else observations}

    def replay_inputs(self, paths: list[dict[str, Any]], n_steps: int) -> Arrays:
        """What `forward` sees of all steps of the paths. A gradient may pass through a memory for `n_steps` steps."""
        return self.inputs(np.concatenate([path["observations"] for path in paths]))

    def dist_info(self, observations: np.ndarray) -> Arrays:
        """The action distribution for (N, size) flat observations."""
        return self.evaluate_inputs(self.inputs(observations))

    def memory_along(self, observations: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        """The (N, memory_size) memory before each of N consecutive steps, had the policy seen their episodes.

        `episodes` numbers each row's episode. All episodes are stepped through side by side.
        """
        memories = np.zeros((len(observations), self.memory_size), np.float32)
        goes_on = np.append(episodes[1:] == episodes[:-1], False)
        rows = np.flatnonzero(~np.roll(goes_on, 1) & goes_on)
        while len(rows) and self.memory_size:
            memories[rows + 1] = self.step(observations[rows], memories[rows], None)[2]
            rows = rows[goes_on[rows + 1]] + 1
        return memories

    def evaluate_inputs(self, inputs: Arrays) -> Arrays:
        """`forward` with the current weights, from NumPy arrays to NumPy arrays."""
        return self.forward(NUMPY, self.params, inputs)

    def noise(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """The randomness of that many steps in one environment: (steps, …)."""
        return self.distribution.noise(rng, steps)

    def step(
        self, observations: np.ndarray, memory: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, Arrays, np.ndarray]:
        """Act in N environments, without noise if there is none. Returns the actions, their `info` and the memory."""
        dist = self.dist_info(observations)
        return self.distribution.mode(dist) if noise is None else self.distribution.sample(dist, noise), dist, memory

    @property
    def has_options(self) -> bool:
        """Whether it has options that act differently."""
        return False

    @contextlib.contextmanager
    def holding(self, option: int | None) -> Iterator[None]:
        """A block in which only this option acts, counted from 0. None changes nothing."""
        earlier = self._held_option
        if option is not None:
            if not self.has_options:
                raise UsageError(
                    "This policy has no options that differ, so there is none to hold. --method optiongan learns "
                    "some, and switching_cost makes them last."
                )
            self._held_option = count(0, 0, vars(self)["num_options"] - 1).check("option", option)
        try:
            yield
        finally:
            self._held_option = earlier

    def act(self, observation: Any, deterministic: bool = False, option: int | None = None) -> tuple[Any, Arrays]:
        """Return an action that is ready for `env.step`, and the distribution that it came from.

        A batch of N observations, as a vector environment gives it, gets N actions. Each row then has its own memory.
        With an `option`, that one acts, whatever the gate says.
        """
        if option is not None:
            with self.holding(option):
                return self.act(observation, deterministic)
        space = self.spaces.observation
        batch = space.batch_size(observation)
        rows = space.flatten_one(observation)[None] if batch is None else space.flatten_all(observation, batch)
        if len(rows) != len(self._memory):
            if self._memory.any():
                raise UsageError(f"The policy remembers {len(self._memory)} episodes, not {len(rows)}. Call reset().")
            self._memory = np.zeros((len(rows), self.memory_size), np.float32)
        noise = None if deterministic else self.noise(self._rng, len(rows))
        actions, dist, self._memory = self.step(rows, self._memory, noise)
        actions = self.spaces.action.clip(actions)
        if batch is not None:
            return actions, dist
        info = {name: value[0] for name, value in dist.items()}
        return int(actions[0]) if self.spaces.action.kind == "Discrete" else actions[0], info

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, tuple[np.ndarray] | None]:
        """Act on one observation or a batch, as a Stable-Baselines3 model does. Returns the actions and a state.

        The state is None for a policy without a memory. Otherwise pass it to the next call, where `episode_start`
        marks the rows whose memory starts afresh. The memory of `act` is left alone.
        """
        space, leaf, values = self.spaces.observation, self.spaces.observation, observation
        batch = space.batch_size(observation)
        rows = space.flatten_one(observation)[None] if batch is None else space.flatten_all(observation, batch)
        while leaf.parts:  # here, unlike in `act`, a leading axis of length 1 is a batch
            key, leaf = next(iter(leaf.parts.items()))
            values = values[key]
        memory = np.zeros((len(rows), self.memory_size), np.float32)
        if state is not None:
            if np.shape(state[0]) != memory.shape:
                raise UsageError(f"The state is of {len(state[0])} episodes, not {len(rows)}. Start with state=None.")
            memory = np.where(np.reshape(False if episode_start is None else episode_start, (-1, 1)), memory, state[0])
        actions, _, memory = self.step(rows, memory, None if deterministic else self.noise(self._rng, len(rows)))
        actions = self.spaces.action.clip(actions)
        batched = batch or np.ndim(values) > len(leaf.shape)
        return actions if batched else actions[0], (memory,) if self.memory_size else None

    def seed(self, seed: int | None) -> None:
        """Seed the noise of `act`."""
        self._rng = np.random.default_rng(seed)

    def get_param_values(self) -> np.ndarray:
        """The trainable weights as one vector."""
        return flatten(self.params)

    def set_param_values(self, values: np.ndarray) -> None:
        """Take the weights from `get_param_values`."""
        self.params = unflatten(values, self.params)

    def get_state(self) -> Arrays:
        """All the arrays that decide the policy's actions: weights and filter."""
        return {
            **with_prefix("params", self.params),
            **with_prefix("ob_rms", self.ob_rms.get_state() if self.ob_rms else {}),
        }

    def set_state(self, state: Arrays) -> None:
        """Take the arrays from `get_state`."""
        self.params = under_prefix("params", state)
        if self.ob_rms:
            self.ob_rms.set_state(under_prefix("ob_rms", state))

    def set_weights(self, weights: Arrays | np.ndarray) -> None:
        """Take what a task carries: a state, or the vector of `get_param_values`."""
        if isinstance(weights, dict):
            self.set_state(weights)
        else:
            self.set_param_values(weights)

    def scale_to_actions(self, actions: np.ndarray, loose_bounds: bool = False) -> None:
        """Take the units of the outputs from an expert's (N, …) actions. Only a Gaussian policy has such units."""

    def set_external_values(self, values: Any) -> None:
        """Take what a discriminator shares. Only a gated policy has a use for it."""
        if values is not None:
            raise UsageError(f"{type(self).__name__} has no gate. Use a gated policy.")

    def rebuild_net(self, extra_options: int, stop_old_option_gradients: bool, rng: np.random.Generator) -> None:
        """Add options."""
        raise UsageError(f"{type(self).__name__} has no options to add to. Use a gated policy.")


def policy_with(like: Policy, state: Arrays) -> Policy:
    """A copy of `like` with this state."""
    policy = copy.deepcopy(like)
    policy.set_state(state)
    return policy
