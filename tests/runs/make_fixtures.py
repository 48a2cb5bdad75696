"""Makes the small runs in checkpoints-N, which every later version must open and go on from.

Run `python -m tests.runs.make_fixtures FOLDER NAME…` with the TensorFlow of those runs. N is the format's version.
"""

import json
import pathlib
import sys
import tempfile

import numpy as np

from irl_lib import load_expert_rollouts
from irl_lib.algos import (
    AIRL,
    BC,
    BCO,
    GAIL,
    MCEIRL,
    SQIL,
    BayesianGAIL,
    Curiosity,
    DAgger,
    Density,
    HeadStartOptionGAN,
    IQLearn,
    OptionGAN,
)
from irl_lib.algos.core.assembly import Assembly
from irl_lib.demos import bundled_demonstrations, record_rollouts
from irl_lib.demos.checking.features import Features
from irl_lib.nn import tensorflow
from irl_lib.runs.learned_reward import LearnedReward

BOX, DISCRETE = "Pendulum-v1", "CartPole-v1"
SAMPLING = dict(workers=0, n_envs=2, max_pathlength=10)
BATCHES = dict(SAMPLING, timesteps_per_batch=40)
TINY = dict(hidden_sizes=3)
JUDGE = dict(TINY, batch_size=20, gradient_penalty_weight=0)
REPLAY = dict(epoch_length=40, steps_per_round=20, min_pool_size=20, replay_pool_size=60, eval_samples=0, xla=False)


#: For each run: TensorFlow's major version, the method, the environment and the settings.
RUNS = {
    "optiongan-trpo": (
        1,
        OptionGAN,
        BOX,
        dict(BATCHES, value_function=TINY, discriminator=JUDGE, gate_hidden_sizes=2, eval_every=40, eval_episodes=1),
    ),
    "airl-ppo": (
        2,
        AIRL,
        DISCRETE,
        dict(BATCHES, algo="ppo", value_function="LinearVF", discriminator=JUDGE, warm_start=True, patience=1),
    ),
    "bgail-acktr": (1, BayesianGAIL, DISCRETE, dict(BATCHES, algo="acktr", cold_iter=1, discriminator=JUDGE)),
    "gail-ddpg": (
        2,
        GAIL,
        BOX,
        {
            **SAMPLING,
            **REPLAY,
            "algo": "ddpg",
            "algo.batch_size": 8,
            "qf_hidden_sizes": 3,
            "prioritized_replay": True,
            "discriminator": JUDGE,
        },
    ),
    "sqil-td3": (1, SQIL, BOX, dict(SAMPLING, **REPLAY, algo="td3", batch_size=8, qf_hidden_sizes=3)),
    "iq-sac": (2, IQLearn, BOX, dict(SAMPLING, **REPLAY, batch_size=8, qf_hidden_sizes=3)),
    "bc": (1, BC, BOX, dict(max_pathlength=10)),
    "bco": (2, BCO, DISCRETE, dict(workers=0, max_pathlength=10, steps_per_round=20)),
    "dagger": (1, DAgger, BOX, dict(SAMPLING, steps_per_round=20, clone_rounds=1, expert="numpy:mean")),
    "imitate": (2, HeadStartOptionGAN, BOX, dict(BATCHES, value_function=TINY, discriminator=JUDGE)),
    "auto-poses": (
        2,
        HeadStartOptionGAN,
        BOX,
        dict(
            BATCHES,
            value_function=TINY,
            discriminator=JUDGE,
            gate_hidden_sizes=2,
            demo_features="0:2",
            exploration_steps=20,
            model_hidden_sizes=3,
            model_updates=8,
            model_horizon=4,
            candidate_updates=16,
            clone_recipes="plain",
            rounds_without_gain=5,
            check_steps=10,
        ),
    ),
    "density": (2, Density, BOX, dict(BATCHES, value_function="LinearVF")),
    "mce": (2, MCEIRL, "FrozenLake-v1", dict(SAMPLING, use_table=False, sample_steps=20)),
    "curiosity-a3c": (
        2,
        Curiosity,
        DISCRETE,
        dict(BATCHES, algo="a3c", n_steps=5, random_steps=20, discriminator=dict(TINY, feature_hidden_sizes=3)),
    ),
    "ppoc": (1, None, BOX, dict(BATCHES, algo="ppoc")),
    "acktr": (2, None, BOX, dict(BATCHES, algo="acktr", value_function=dict(TINY, updates=6))),
}


def answers(policy, reward):
    """What a run's policy and reward say about one fixed transition."""
    observation = np.linspace(-0.4, 0.2, policy.spaces.observation.size, dtype=np.float32)
    observation = 1 if policy.spaces.observation.kind == "Discrete" else observation
    policy.seed(0)
    policy.reset()
    action, info = policy.act(observation, deterministic=True)
    values = {"action": action, **{name: info[name] for name in info if name.startswith("action_dist")}}
    if reward:
        values["reward"] = reward(observation, action, -observation if np.ndim(observation) else 0)
    return {name: np.ravel(value).tolist() for name, value in values.items()}


def reward_of(model):
    if not hasattr(model, "discriminator"):
        return None
    return LearnedReward(
        model.discriminator, features=Features(getattr(model, "demo_features", None), model.algo.spaces)
    )


def train(name):
    _, method, env, settings = RUNS[name]
    settings = {**settings, "policy": TINY}
    if method is None:
        model = Assembly(env, settings).make_algo()
    elif method is MCEIRL:
        model = method(env, record_rollouts(env, lambda _: 1, 5, max_pathlength=10), **RUNS[name][3])
    elif method is Curiosity:
        model = method(env, **settings)
    else:
        experts = load_expert_rollouts(bundled_demonstrations(env), max_traj_len=10, num_expert_rollouts=2)
        model = method(env, [{**path, "source": env} for path in experts], **settings)
    model.learn(10_000, lambda row: row["Iteration"] < (1 if method is BC else 4), progress=False)
    if method is OptionGAN:
        model.rebuild_net(1, stop_old_option_gradients=True)
    return model


def main(folder, names):
    for run in [folder / name for name in names]:
        assert RUNS[run.name][0] == int(tensorflow().__version__[0])
        with train(run.name) as model, tempfile.TemporaryDirectory() as scratch:
            model.save(scratch)
            run.mkdir(parents=True)
            # Not the events, whose name holds the machine's.
            for path in pathlib.Path(scratch).iterdir():
                if path.suffix in (".npz", ".json", ".csv"):
                    (run / path.name).write_bytes(path.read_bytes())
            (run / "answers.json").write_text(json.dumps(answers(model.policy, reward_of(model))) + "\n")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]), sys.argv[2:])
