"""What a trainer needs of a reward source."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, ClassVar

import numpy as np

from irl_lib.discriminators.policy_term import clipped_log_probs
from irl_lib.envs.spaces import Spaces
from irl_lib.errors import UsageError
from irl_lib.nn.network import Network
from irl_lib.nn.ops import Arrays
from irl_lib.nn.options import Gate
from irl_lib.settings import Part, argument, from_file, unknown_name


class Discriminator(Part, Network):
    """Scores transitions, and learns from them.

    Observations are flat rows as in a path, and actions are as the policy gives them. The trainer calls `setup`.

    Args:
        preset: "paper" for the values of the research code, which the class has as `paper`. Settings override them.
    """

    #: The built-in method that this kind of reward comes from. A run's own method is in its config.json.
    method_name: ClassVar[str] = "gail"
    #: Whether `step` takes the expert's rows beside the learner's. Curiosity's does not.
    learns_from_expert: ClassVar[bool] = True
    #: What a checkpoint holds beside `get_state`.
    checkpointed: ClassVar[tuple[str, ...]] = ()
    #: Whether `step` and the rewards take `log_probs`: the policy's log π(a|s) of each row.
    needs_log_probs: ClassVar[bool] = False
    #: Whether, in those, an action at a Box's bound counts as a density like the others. See `clipped_log_probs`.
    bounds_as_density: ClassVar[bool] = False
    #: Whether `step` takes `episodes`: for each row, a number that the rows of one episode share.
    needs_episodes: ClassVar[bool] = False
    #: The settings of `preset="paper"`.
    paper: ClassVar[dict[str, Any]] = {}

    if TYPE_CHECKING:
        preset: str | None = argument(default=None)
    else:

        def __init__(self, *, preset: str | None = None, **settings: Any) -> None:
            if preset not in (None, "paper"):
                raise unknown_name("preset", str(preset), ["paper"])
            self._take_settings(self.paper if preset else {}, settings)

    def _take_settings(self, defaults: dict[str, Any], given: dict[str, Any]) -> None:
        declared, aliases = self.declared_settings(), self.all_aliases()
        named = {aliases.get(name, name) for name in given}
        defaults = {name: value for name, value in defaults.items() if name in declared and name not in named}
        with from_file(defaults):
            super().__init__(**defaults, **given)

    @property
    def needs_whole_episodes(self) -> bool:
        """Whether those episodes must be consecutive steps, which rows drawn from a replay pool are not."""
        return self.needs_episodes

    @property
    def needs_actions(self) -> bool:
        """Whether the demonstrations must have actions."""
        return False

    @property
    def needs_next_observations(self) -> bool:
        """Whether it looks at the state that follows."""
        return False

    def setup(self, spaces: Spaces, rng: np.random.Generator) -> None:
        """Size the discriminator and draw its first weights."""
        self.spaces = spaces
        self.refuse_unused()

    def size_for(self, spaces: Spaces, rng: np.random.Generator) -> None:
        """`setup`, unless it has its sizes and weights already."""
        if not hasattr(self, "spaces"):
            self.setup(spaces, rng)

    def set_discount(self, gamma: float) -> None:
        """Take the learner's γ. The trainer calls this before each step."""

    def see_demonstrations(self, episodes: list[np.ndarray]) -> None:
        """Take what is needed of each demonstration's (steps, size) states, once, before training."""

    def step(
        self, observations: np.ndarray, labels: np.ndarray, *, actions: Any = None, next_observations: Any = None
    ) -> dict[str, Any]:
        """Learn from rows labelled 0 (learner) or 1 (expert), in any order. Returns the values to log."""
        raise NotImplementedError

    def get_reward(self, observations: np.ndarray, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """The reward of each row: (N,), or (N, 1) as in the sources."""
        raise NotImplementedError

    def absorbing_reward(
        self, log_odds: float, observations: np.ndarray, actions: Any = None, next_observations: Any = None
    ) -> np.ndarray:
        """The reward of each step after these rows have ended their episodes.

        It is asked for where the expert finishes early. `log_odds` compares how much of their time the expert and the
        learner spend after an episode's end. By default it is added to the last step's reward, as to a logit.
        """
        return log_odds + self.get_learned_reward(observations, actions, next_observations)

    def get_learned_reward(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """The reward as a result, free of the policy that it was learned with: (N,). Rows may be None if not needed."""
        rows = {"observations": observations, "actions": actions, "next_observations": next_observations}
        for name in row_names(self):
            if rows[name] is None:
                raise UsageError(f"This reward looks at {name}, so pass them too.")
        return np.ravel(self.get_reward(**{name: rows[name] for name in row_names(self)}))

    def get_ending_reward(self, log_odds: float | None, gamma: float, **rows: Any) -> np.ndarray:
        """What `get_learned_reward` leaves out where these rows end their episodes: the absorbing state's value."""
        if log_odds is None:
            return np.zeros(len(rows["observations"]))
        return absorbed_steps(gamma, self.spaces.max_pathlength) * self.absorbing_reward(log_odds, **rows)

    def get_options(
        self, observations: Any, actions: Any = None, next_observations: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each option's own reward, and its weight in the gate: two of (N, options)."""
        raise UsageError(f"{type(self).__name__} has no options. The method optiongan learns a reward that has.")

    def get_uncertainty(self, observations: Any, actions: Any = None, next_observations: Any = None) -> np.ndarray:
        """The standard deviation of the particles' rewards: (N,)."""
        raise UsageError(f"{type(self).__name__} has no uncertainty. The method bgail learns a reward that has.")

    def get_external_parameters(self) -> Gate | None:
        """What the policy shares: the gate with its input filter, if there is one."""
        return None

    def rebuild_net(self, extra_options: int = 1, stop_old_option_gradients: bool = False) -> None:
        """Add options."""
        raise UsageError(f"{type(self).__name__} has no options to add to. Use OptionatedMLPDiscriminator.")

    def get_state(self) -> Arrays:
        """All the arrays that decide the reward."""
        return {}

    def set_state(self, state: Arrays) -> None:
        """Take the arrays from `get_state`."""

    def close(self) -> None:
        """Free any graphs."""
        self._close_sessions()


def absorbed_steps(gamma: float, horizon: int) -> float:
    """How many steps' reward an absorbing state is worth."""
    # Time limits are bootstrapped, so staying alive is worth an endless sum, and so is being absorbed.
    return gamma / (1 - gamma) if gamma < 1 else horizon


def row_names(discriminator: Discriminator) -> list[str]:
    """The parts of a transition that the discriminator looks at, by the names of its arguments."""
    wanted = {
        "observations": True,
        "actions": discriminator.needs_actions or discriminator.needs_log_probs,
        "next_observations": discriminator.needs_next_observations,
    }
    return [name for name in wanted if wanted[name]]


def transition_rows(paths: list[dict[str, Any]], discriminator: Discriminator) -> Arrays:
    """The arrays of `paths` that the discriminator scores, end to end, by the names of its arguments."""
    rows = {name: np.concatenate([path[name] for path in paths]) for name in row_names(discriminator)}
    if discriminator.needs_log_probs and "info" in paths[0]:
        names = [name for name in paths[0]["info"] if name.startswith("action_dist")]
        dist = {name: np.concatenate([path["info"][name] for path in paths]) for name in names}
        rows["log_probs"] = clipped_log_probs(
            discriminator.spaces.action, dist, rows["actions"], discriminator.bounds_as_density
        )
    return rows


def process_samples_with_reward_extractor(
    paths: list[dict[str, Any]],
    discriminator: Discriminator,
    batch_size: int = 50000,
    obs_filter: Callable[[np.ndarray], np.ndarray] | None = None,
    *,
    filter_rows: bool = True,
) -> list[dict[str, Any]]:
    """Move the environment's reward to `true_rewards`, and put the discriminator's in `rewards` and `raw_rewards`.

    Scores `batch_size` rows at a time. `obs_filter` changes what the discriminator sees, not the paths. It is given one
    observation at a time, as in the sources, or with `filter_rows=False` the whole batch.
    """
    rows = transition_rows(paths, discriminator)
    if obs_filter is not None:
        for name in [name for name in rows if "observations" in name]:
            rows[name] = np.array([obs_filter(row) for row in rows[name]]) if filter_rows else obs_filter(rows[name])
    parts = [
        discriminator.get_reward(**{name: values[start : start + batch_size] for name, values in rows.items()})
        for start in range(0, len(rows["observations"]), batch_size)
    ]
    return replace_rewards(paths, np.concatenate(parts).ravel())


def replace_rewards(paths: list[dict[str, Any]], rewards: np.ndarray) -> list[dict[str, Any]]:
    """Write a learned reward for each step, end to end, into the paths. The environment's moves to `true_rewards`."""
    rewards, start = rewards.astype(np.float64), 0
    for path in paths:
        if "rewards" in path:
            path.setdefault("true_rewards", path.get("raw_rewards", path["rewards"]))
        path["raw_rewards"] = rewards[start : start + len(path["observations"])]
        path["rewards"] = path["raw_rewards"].copy()
        start += len(path["observations"])
    return paths
