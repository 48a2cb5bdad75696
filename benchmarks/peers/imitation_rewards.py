"""The peers of mce, density and prefer, from the `imitation` package, in CPU seconds from the process's start.

Needs the environment of imitation_gail.py. It prints a JSON line as it goes, and stops at the target or at --seconds.
The settings follow imitation's tutorials. `reward_methods.py --export FOLDER` writes the demonstrations.

    imitation_rewards.py mce FOLDER
"""

import argparse
import json
import sys
import tempfile
import time

import gymnasium
import numpy as np
import torch
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicRewardNet, RewardEnsemble
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env

LAKE_TARGET, PENDULUM_TARGET, STEPS = 0.9 * 0.886, -250, 300_000


def report(args, reached, **figures):
    print(json.dumps({**figures, "cpu_seconds": round(time.process_time(), 1), "reached": reached}), flush=True)
    if reached or time.process_time() > args.seconds:
        sys.exit()


def mce(args, rng, log):
    from imitation.algorithms.mce_irl import MCEIRL
    from seals.base_envs import TabularModelPOMDP

    table, transitions = gymnasium.make("FrozenLake8x8-v1").unwrapped.P, np.zeros((64, 4, 64))
    for state, action in np.ndindex(64, 4):
        for chance, following, _, _ in table[state][action]:
            transitions[state, action, following] += chance
    one_hot = np.eye(64, dtype=np.float32)
    env = TabularModelPOMDP(
        transition_matrix=transitions,
        observation_matrix=one_hot,
        reward_matrix=np.zeros(64),
        horizon=200,
        initial_state_dist=one_hot[0],
    )
    visits = np.bincount(np.load(f"{args.folder}/lake.npy").ravel(), minlength=64) / 200
    reward = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=[])
    method = MCEIRL(visits, env, reward, rng, log_interval=None, custom_logger=log)
    for steps in range(10, 10_000, 10):
        method.train(10)
        present = one_hot[0]
        for actions in method.policy.pi.argmax(axis=2):
            present = present @ transitions[np.arange(64), actions]
        report(args, bool(present[63] >= LAKE_TARGET), steps=steps, score=round(present[63], 3))


def learner(args, rng):
    """PPO as in imitation's tutorial on preferences, which reports the true return of its last 20 episodes."""
    from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
    from stable_baselines3 import PPO

    class Reporting(PPO):
        def train(self):
            returns = [episode["r"] for episode in self.ep_info_buffer][-20:]
            if len(returns) == 20:
                score = round(float(np.mean(returns)))
                report(args, score >= PENDULUM_TARGET, steps=self.num_timesteps, score=score)
            super().train()

    venv = make_vec_env("Pendulum-v1", rng=rng, n_envs=8)
    settings = dict(n_steps=256, batch_size=64, ent_coef=0.01, learning_rate=2e-3, clip_range=0.1, gamma=0.97)
    policy = dict(features_extractor_class=NormalizeFeaturesExtractor)
    return venv, Reporting(FeedForward32Policy, venv, policy_kwargs=policy, seed=args.seed, **settings)


def density(args, rng, log):
    from imitation.algorithms.density import DensityAlgorithm, DensityType

    venv, agent = learner(args, rng)
    episodes = np.load(f"{args.folder}/pendulum.npy")
    method = DensityAlgorithm(
        demonstrations=[Trajectory(rows, np.zeros((len(rows) - 1, 1)), None, False) for rows in episodes],
        venv=venv,
        rng=rng,
        rl_algo=agent,
        density_type=DensityType.STATE_DENSITY,
        kernel_bandwidth=0.4,
        custom_logger=log,
    )
    method.train()
    method.train_policy(STEPS)


def prefer(args, rng, log):
    from imitation.algorithms import preference_comparisons as parts

    venv, agent = learner(args, rng)
    spaces = venv.observation_space, venv.action_space
    reward = RewardEnsemble(*spaces, [BasicRewardNet(*spaces, normalize_input_layer=RunningNorm) for _ in range(3)])
    model = parts.PreferenceModel(reward)
    parts.PreferenceComparisons(
        parts.AgentTrainer(agent, reward, venv, rng, exploration_frac=0.05, custom_logger=log),
        reward,
        num_iterations=20,
        fragmenter=parts.ActiveSelectionFragmenter(model, parts.RandomFragmenter(rng, 0), 2),
        preference_gatherer=parts.SyntheticGatherer(temperature=0, sample=False),
        reward_trainer=parts.EnsembleTrainer(model, parts.CrossEntropyRewardLoss(), rng, epochs=3),
        fragment_length=100,
        initial_epoch_multiplier=4,
        custom_logger=log,
    ).train(STEPS, 300)


def main():
    methods = {each.__name__: each for each in (mce, density, prefer)}
    parser = argparse.ArgumentParser()
    parser.add_argument("method", choices=methods)
    parser.add_argument("folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=np.inf)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    log = logger.configure(tempfile.mkdtemp(), format_strs=[])
    methods[args.method](args, np.random.default_rng(args.seed), log)


if __name__ == "__main__":
    main()
