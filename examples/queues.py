"""OptionGAN's whole loop, written by hand on the workers' queues as in the research code. It learns CartPole.

Usage: python queues.py [STEPS]
"""

import sys

import numpy as np

from irl_lib import load_expert_rollouts
from irl_lib.algos import TRPO
from irl_lib.demos import bundled_demonstrations
from irl_lib.discriminators import OptionatedMLPDiscriminator, process_samples_with_reward_extractor
from irl_lib.policies import GatedCategoricalMLPPolicy
from irl_lib.workers import LearnerTask, LearnFromPathsTask

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
experts = load_expert_rollouts(bundled_demonstrations("CartPole-v1"))
expert_states = np.concatenate([path["observations"] for path in experts])

with TRPO("CartPole-v1", GatedCategoricalMLPPolicy(num_options=2), learner_process=True, seed=0) as algo:
    discriminator = OptionatedMLPDiscriminator(num_options=2, inputs="state")
    discriminator.setup(algo.spaces, np.random.default_rng(0))

    taken = 0
    while taken < steps:
        # The samplers collect a batch, and the discriminator's reward replaces the environment's.
        paths = process_samples_with_reward_extractor(algo.rollouts.rollout(), discriminator)

        # The learner updates the policy in its own process, while this one trains the discriminator.
        algo.learner_tasks.put(LearnFromPathsTask(paths))
        states = np.concatenate([path["observations"] for path in paths])
        labels = np.repeat([0, 1], [len(states), len(expert_states)])
        discriminator.step(np.concatenate([states, expert_states]), labels)
        algo.learner_tasks.join()
        result = algo.learner_results.get()
        algo.rollouts.set_policy_weights(result.policy)

        # The discriminator's gate goes to the learner and to every sampler.
        gate = discriminator.get_external_parameters()
        algo.learner_tasks.put(LearnerTask(LearnerTask.SET_EXTERNAL_POLICY_VALUES, {"weights": gate}))
        algo.learner_tasks.join()
        algo.rollouts.set_external_parameters(gate)

        for name, value in result.stats.items():
            algo.logger.record_tabular(name, value)
        algo.logger.dump_tabular()
        taken += len(states)

    print(algo.evaluate())
