"""The peer for the main job: GAIL from the `imitation` package, timed from process start.

Needs an environment of its own: imitation 1.0.1, torch (CPU), mujoco<3.2, imageio.
Prints one JSON line per ten rounds: environment steps, seconds, mean true return of recent episodes.
`--settings sb3` (PPO's defaults) is the one to beat; `tuned` are imitation's published values for 10M-step Hopper runs.

    imitation_gail.py Hopper-v4 "$IRL_LIB_DEMOS"/cs285/expert_data_Hopper-v4.pkl --states-only
"""

# ruff: noqa: E402 (the clock starts before the imports)
import time

START = time.perf_counter()

import argparse
import json
import pickle
import tempfile

import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data.types import Trajectory
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO

TUNED = dict(
    batch_size=512,
    clip_range=0.1,
    ent_coef=0.00126,
    gae_lambda=0.98,
    gamma=0.995,
    learning_rate=4.4e-5,
    max_grad_norm=0.9,
    n_epochs=20,
    vf_coef=0.203,
)


def read_episodes(path):
    """Only for the trusted pickles in demos/cs285."""
    with open(path, "rb") as file:
        episodes = pickle.load(file)
    return [
        Trajectory(
            obs=np.vstack([episode["observation"], episode["next_observation"][-1]]),
            acts=episode["action"].clip(-1, 1),
            infos=None,
            terminal=False,
        )
        for episode in episodes
    ]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("env")
    parser.add_argument("demos")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--settings", choices=["tuned", "sb3"], default="sb3")
    parser.add_argument("--states-only", action="store_true")
    parser.add_argument("--subprocess-envs", action="store_true")
    args = parser.parse_args()

    torch.set_num_threads(1)
    venv = make_vec_env(args.env, rng=np.random.default_rng(args.seed), n_envs=8, parallel=args.subprocess_envs)
    tuned = args.settings == "tuned"
    learner = PPO(
        "MlpPolicy",
        venv,
        n_steps=512,
        seed=args.seed,
        **(TUNED if tuned else {}),
        policy_kwargs=dict(
            activation_fn=torch.nn.ReLU if tuned else torch.nn.Tanh, features_extractor_class=NormalizeFeaturesExtractor
        ),
    )
    reward = BasicRewardNet(
        venv.observation_space, venv.action_space, use_action=not args.states_only, normalize_input_layer=RunningNorm
    )
    gail = GAIL(
        demonstrations=read_episodes(args.demos),
        demo_batch_size=128 if tuned else 1024,
        gen_replay_buffer_capacity=4096,
        n_disc_updates_per_round=8,
        venv=venv,
        gen_algo=learner,
        reward_net=reward,
        allow_variable_horizon=True,
        custom_logger=logger.configure(tempfile.mkdtemp(), format_strs=[]),
    )

    def report(round_number):
        if round_number % 10 == 9:
            returns = [episode["r"] for episode in learner.ep_info_buffer][-20:]
            print(
                json.dumps(
                    dict(
                        steps=learner.num_timesteps,
                        seconds=round(time.perf_counter() - START, 1),
                        true_return=round(float(np.mean(returns))),
                    )
                ),
                flush=True,
            )

    gail.train(args.steps, callback=report)


if __name__ == "__main__":
    main()
