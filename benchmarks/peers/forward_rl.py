"""Peers for forward RL: steps per second of one algorithm on Hopper (SAC: Pendulum), after a warm-up.

Usage: forward_rl.py sb3|sbx PPO|TRPO|DDPG|SAC. Needs stable-baselines3, sb3-contrib, sbx-rl, gymnasium[mujoco].
"""

import sys
import time

import torch
from stable_baselines3.common.env_util import make_vec_env

if __name__ == "__main__":
    library, name = sys.argv[1:3]
    torch.set_num_threads(1)
    module = __import__({"sbx": "sbx", "sb3": "sb3_contrib" if name == "TRPO" else "stable_baselines3"}[library])
    if name in ("DDPG", "SAC"):
        settings = dict(batch_size=256, learning_starts=500, policy_kwargs=dict(net_arch=[256, 256]))
        envs, warm, timed = 1, 1000, 3000
    else:
        settings, envs, warm, timed = dict(n_steps=512), 8, 4096, 40960
    env = make_vec_env("Pendulum-v1" if name == "SAC" else "Hopper-v5", n_envs=envs, seed=0)
    model = getattr(module, name)("MlpPolicy", env, seed=0, **settings)
    model.learn(warm)
    start = time.perf_counter()
    model.learn(timed, reset_num_timesteps=False)
    print(library, name, round(timed / (time.perf_counter() - start)), "steps/s")
