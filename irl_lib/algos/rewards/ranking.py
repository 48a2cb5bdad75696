"""Fitting a ranked reward for a run, or to a user's own rankings."""

from __future__ import annotations

import os
import pathlib
import warnings
from collections.abc import Mapping
from typing import Any, Sequence

import numpy as np

from irl_lib.demos.checking.endings import ended_early, finished_episodes
from irl_lib.demos.checking.spread import states_by_episode
from irl_lib.demos.checking.transitions import Transitions
from irl_lib.discriminators.base import Discriminator, transition_rows
from irl_lib.discriminators.ranked import RankedReward
from irl_lib.envs.source import EnvSource
from irl_lib.envs.stored import check_wrappers
from irl_lib.errors import UsageError
from irl_lib.logger import PathLike
from irl_lib.nn.ops import Arrays
from irl_lib.policies.images import has_images
from irl_lib.runs import folder as run_folder
from irl_lib.runs.learned_reward import LearnedReward, config_of, is_stale, load_reward, policy_digest
from irl_lib.runs.saved_run import SavedRun, episodes_in
from irl_lib.samplers.evaluation import check_same_spaces
from irl_lib.samplers.graded import LEVELS, Level
from irl_lib.samplers.paths import Path
from irl_lib.settings import count, flag
from irl_lib.state_space.closeness import fit_closeness
from irl_lib.state_space.end_condition import fit_end_condition

#: The most values in all the graded observations together. The fit holds several copies of them.
_MOST_NUMBERS = 100_000_000
#: A grade falls to 0 over about this many steps before an ending that is not the expert's.
_FALLING_STEPS = 50
#: It rises over about this share of the demonstrations' length.
_RISING_SHARE = 0.2
#: The methods whose own reward is made to train a new agent.
OWN_REWARDS = ("airl", "mce", "density", "prefer")


def fit_reward(
    run: PathLike,
    *,
    groups: Sequence[Any] | None = None,
    pairs: Sequence[tuple[Any, Any]] | None = None,
    env: Any = None,
    env_kwargs: dict[str, Any] | None = None,
    experts: Any = None,
    demo_features: Any = None,
    finishes: bool | None = None,
    steps_per_level: int | None = None,
    refit: bool = False,
    seed: int = 0,
    **settings: Any,
) -> LearnedReward:
    """Fit a reward that can train a new agent, save it in `run` as ranked_reward.npz, and return it.

    By default it ranks the demonstrations above ever weaker versions of the run's policy. It never sees the
    environment's reward. `load_reward(run, ranked=True)` loads it.

    Args:
        run: an imitation run's folder. With `groups` or `pairs`, and `env`, it may be any folder, also a new one.
        groups: your own ranking instead, best first. Each group is a list of episodes, or a file of them.
        pairs: your own preferences instead, each (better, worse). A side is an episode, or a list or file of
            episodes, each of which is compared with the one at the same place on the other side.
        env, env_kwargs: the environment, if it is not the run's or a script made it.
        experts: the demonstrations or their files, if the run has no checkpoint.
        demo_features: the run's setting of that name again, if it was a function.
        finishes: whether ending an episode early is the aim. None takes it from the demonstrations or the ranking.
        steps_per_level: environment steps for each of the seven versions of the policy. None is 4,000.
        refit: replace a reward that was fitted to your own ranking. Otherwise that one is returned.
        seed: fixes those steps and the fit.
        **settings: those of `RankedReward`, such as `inputs` and `updates`.
    """
    saved = SavedRun(run, env, env_kwargs, experts, demo_features)
    own = None if refit or groups is not None or pairs is not None else users_reward(run, demo_features)
    if own:
        if settings or finishes is not None or steps_per_level is not None:
            raise UsageError(f"{run} has a reward from your own ranking. To replace it, add refit=True (--refit).")
        return own
    reward = _fit(saved, groups, pairs, finishes, steps_per_level, seed, settings)
    _save(reward, saved)
    return reward


def users_reward(run: PathLike, demo_features: Any = None) -> LearnedReward | None:
    """The folder's reward if it came from the user's own ranking, which cannot be made again from the run."""
    if not (pathlib.Path(run).expanduser() / run_folder.RANKED_REWARD).exists():
        return None
    network = run_folder.read_network(run, run_folder.RANKED_REWARD, Discriminator)
    return load_reward(run, ranked=True, demo_features=demo_features) if network.ranked_by_user else None


def reward_to_train_on(run: PathLike, ranked: bool | None, env: EnvSource, demo_features: Any = None) -> LearnedReward:
    """A run's reward for a new agent in `env`. `ranked=None` is the ranked one, unless the method has its own.

    A ranked reward that is missing, or older than the run's policy, is fitted first, with the settings that it had:
    in the run's environment, or in `env` if that has no id.
    """
    path = pathlib.Path(run).expanduser()
    config = config_of(path)
    check_wrappers(config, env.wrappers)
    if ranked is None:
        ranked = not path.is_file() and config.get("method") not in OWN_REWARDS
    earlier = None
    if ranked and (path / run_folder.RANKED_REWARD).exists():
        earlier = run_folder.read_network(run, run_folder.RANKED_REWARD, Discriminator)
    if not ranked or path.is_file() or (earlier and not is_stale(earlier, path)):
        return load_reward(run, ranked=ranked, demo_features=demo_features)
    stands_in = config["settings"] and not config.get("env")
    saved = SavedRun(run, env if stands_in else None, demo_features=demo_features)
    check_same_spaces(run_folder.load_policy(run), env)  # before the fit takes its seconds
    recipe, settings = (earlier.recipe, earlier.get_settings()) if earlier else ({}, {})
    reward = _fit(saved, None, None, recipe.get("finishes"), recipe.get("steps"), recipe.get("seed", 0), settings)
    try:
        _save(reward, saved)
    except UsageError as error:  # another person's run may be read-only
        warnings.warn(f"{error} The ranked reward is used without being kept there.", stacklevel=2)
    return reward


def _save(reward: LearnedReward, saved: SavedRun) -> None:
    run_folder.write_network(run_folder.make_folder(saved.folder) / run_folder.RANKED_REWARD, reward.discriminator)


def _fit(
    saved: SavedRun,
    groups: Any,
    pairs: Any,
    finishes: Any,
    steps: Any,
    seed: int,
    settings: dict[str, Any],
) -> LearnedReward:
    if groups is not None and pairs is not None:
        raise UsageError("Give groups or pairs, not both.")
    if finishes is not None:
        finishes = flag(False).check("finishes", finishes)
    rng = np.random.default_rng(count(0, least=0).check("seed", seed))
    # A part of the state may lack the velocities, which two states in a row then stand in for.
    network = RankedReward(**{"inputs": "state" if saved.features.holds_state else "state_next", **settings})
    network.setup(saved.features.spaces, rng)
    network.ranked_by_user = groups is not None or pairs is not None
    if network.ranked_by_user:
        for name in sorted({"survival_share", "end_share"} & settings.keys()) + ["steps_per_level"] * (
            steps is not None
        ):
            raise UsageError(f"{name} needs the run's demonstrations and policy, which groups and pairs replace.")
        best, implied = (_fit_pairs if groups is None else _fit_groups)(network, saved, groups or pairs or [])
    else:
        steps = count(1).check("steps_per_level", 4000 if steps is None else steps)
        most = _MOST_NUMBERS // (len(LEVELS) * saved.source.spaces.observation.size)
        if steps > most:
            raise UsageError(f"With observations this large, steps_per_level may be at most {most:,}, not {steps:,}.")
        best, implied = _fit_levels(network, saved, steps, rng)
        network.recipe = {
            "policy": policy_digest(saved.folder),
            "finishes": finishes,
            "steps": steps,
            "seed": int(seed),
        }
    finishes = implied if finishes is None else finishes
    if network.end_share is None:
        # Where the ending itself pays for the goal, much pay near it would only teach an agent to linger there.
        network.end_share = 0.25 if finishes else 0.75
    if finishes:
        network.fit_endings(last_steps(best, network))
    reward = LearnedReward(network, gamma=saved.settings.get("algo.gamma", 0.99), features=saved.features)
    reward.run = saved.folder.resolve()
    return reward


def _fit_levels(
    network: RankedReward, saved: SavedRun, steps: int, rng: np.random.Generator
) -> tuple[Transitions, bool]:
    """Fit to the expert and the weakened policy. Returns the best behaviour, and whether it aims to finish."""
    if not saved.imitates:
        raise UsageError(
            f"{saved.name} is no imitation run, so there is no expert to rank first. Give demonstrations (--demos), "
            "your own ranking (--groups, --pairs), or use its discriminator if it has one."
        )
    experts = saved.experts()
    demos = saved.transitions(experts, network) if experts else None
    levels = saved.graded(LEVELS, steps, rng)
    if demos is None:
        (own,) = saved.graded([Level(1.0, 1.0, 0.0)], steps, rng)
        demos = saved.transitions(episodes_in([{**path, "truncated": not path["terminated"]} for path in own]), network)
    rows = [saved.features.of_rows(transition_rows(paths, network)) for paths in levels]
    finishes = _finishes(demos, saved)
    if not saved.settings.get("trainer.absorbing_states", True):
        # Users turn that off where recordings were only cut short, so the policy must finish early too.
        finishes &= np.mean([path["terminated"] for path in levels[0]]) >= 0.5
    shown = list(states_by_episode(demos).values())
    rise = _RISING_SHARE * float(np.mean(demos.episode_lengths))
    grades: list[Any] = [_grades(1.0, [(len(states), False) for states in shown], rise)]
    for level, paths in zip(LEVELS, levels):
        episodes = [(len(path["actions"]), path["terminated"] and not finishes) for path in paths]
        grades.append(_grades(level.grade, episodes, rise))
    exploits = [_rows(saved.transitions(episodes, network), network) for episodes in saved.exploits()]
    network.fit_grades([_rows(demos, network), *rows, *exploits], grades + [0.0] * len(exploits))
    if not has_images(network.spaces.observation):  # distances between frames say little
        end = network.end_condition = fit_end_condition(shown, finishes)
        poor = np.concatenate([group["observations"] for group in rows])
        network.closeness = fit_closeness(shown, poor, end.relations if end else None, rng)
    return demos, finishes


def _grades(grade: float, episodes: list[tuple[int, bool]], rise: float) -> np.ndarray:
    """A group's grade for each step of episodes that are given as (length, whether it ends in a fall).

    It rises from 0 at the start, which is nobody's achievement, and sinks to 0 again before a fall.
    """
    steps = [(np.arange(length), np.arange(length)[::-1] + (0 if falls else np.inf)) for length, falls in episodes]
    since, until = np.concatenate(steps, axis=1)
    return grade * (1 - np.exp(-since / rise)) * (1 - np.exp(-until / _FALLING_STEPS))


def _fit_groups(network: RankedReward, saved: SavedRun, groups: Any) -> tuple[Transitions, bool]:
    if not isinstance(groups, (list, tuple)) or len(groups) < 2:
        raise UsageError("groups must be a list of at least two groups of episodes, the best first.")
    steps = [saved.transitions(episodes_in(group), network) for group in groups]
    network.fit_grades([_rows(group, network) for group in steps], np.linspace(1, 0, len(groups)).tolist())
    sooner = steps[0].episode_lengths.mean() < steps[-1].episode_lengths.mean()
    return steps[0], sooner and _finishes(steps[0], saved)


def _fit_pairs(network: RankedReward, saved: SavedRun, pairs: Any) -> tuple[Transitions, bool]:
    episodes, numbers = _numbered(pairs)
    steps = saved.transitions(episodes, network)
    rows, sizes = _rows(steps, network), np.bincount(np.asarray(steps.episodes), minlength=len(episodes))
    if len(sizes) != len(episodes) or not sizes.all():
        raise UsageError("Each side of a pair must be one whole episode, with a step that the reward can look at.")
    ends = np.cumsum(sizes)
    parts = [{name: rows[name][start:end] for name in rows} for start, end in zip(ends - sizes, ends)]
    network.fit_preferences(parts, numbers)
    better, worse = np.transpose(numbers)
    best = saved.transitions([episodes[number] for number in sorted({*better} - {*worse} or {*better})], network)
    sooner = steps.episode_lengths[better].mean() < steps.episode_lengths[worse].mean()
    return best, sooner and _finishes(best, saved)


def _numbered(pairs: Any) -> tuple[list[Path], list[tuple[int, int]]]:
    """Each episode once, however many pairs it is in, and the pairs as numbers in that list."""
    pairs = list(pairs)
    if not pairs or not all(isinstance(pair, (list, tuple)) and len(pair) == 2 for pair in pairs):
        raise UsageError("pairs must be a list of (better, worse), with at least one.")
    episodes: list[Path] = []
    known: dict[Any, range] = {}

    def numbers_of(side: Any) -> range:
        key = os.fspath(side) if isinstance(side, (str, os.PathLike)) else id(side)
        if key not in known:
            found = episodes_in([side] if isinstance(side, Mapping) else side)
            known[key] = range(len(episodes), len(episodes) + len(found))
            episodes.extend(found)
        return known[key]

    numbers: list[tuple[int, int]] = []
    for better, worse in (map(numbers_of, pair) for pair in pairs):
        if len(better) != len(worse):
            raise UsageError(
                f"A pair has {len(better)} better and {len(worse)} worse episodes, and they are compared one by one. "
                "To prefer all of one side to all of the other, give them as groups."
            )
        numbers += zip(better, worse)
    return episodes, numbers


def _finishes(best: Transitions, saved: SavedRun) -> bool:
    return bool(finished_episodes(best, saved.source.spaces.max_pathlength).any())


def _rows(steps: Transitions, network: Discriminator) -> Arrays:
    return transition_rows([steps._asdict()], network)


def last_steps(best: Transitions, network: Discriminator) -> Arrays:
    """The last rows of the episodes that ended early, or of all if none did."""
    numbers = np.asarray(best.episodes)
    last = np.flatnonzero(np.diff(numbers, append=-1))
    early = ended_early(best, network.spaces.max_pathlength)[numbers[last]]
    return {name: values[last[early] if early.any() else last] for name, values in _rows(best, network).items()}
