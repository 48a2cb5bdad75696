import copy

import numpy as np
import pytest
from gymnasium import spaces

from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.envs.spaces import Space
from irl_lib.nn.ops import ACTIVATIONS
from irl_lib.nn.recording import Recording
from irl_lib.policies import (
    CategoricalMLPPolicy,
    GatedCategoricalMLPPolicy,
    GatedGaussianMLPPolicy,
    GaussianMLPPolicy,
    repeated,
)
from irl_lib.policies.repeated import repeated_step
from irl_lib.samplers.sampler import Sampler
from tests.toys import POINT, Point, scramble, sized

BOXES = spaces.Box(-1, 1, (2,)), spaces.Box(0, 30, (3,))
CHOICES = spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)


def random_policy(rng):
    def pick(*values):
        return values[rng.integers(len(values))]

    action, gated = pick(*BOXES, *BOXES, *CHOICES), pick(False, True)
    is_box, task = isinstance(action, spaces.Box), POINT._replace(action=Space.of(action))
    settings = dict(activation=pick(*ACTIVATIONS), hidden_sizes=pick((), (5,), (4, 3)), use_ob_rms=pick(False, True))
    settings.update({"gaussian_fixed_var": pick(False, True)} if is_box else {})
    settings.update({"use_shared_layer": pick(False, True)} if gated else {})
    classes = [[CategoricalMLPPolicy, GatedCategoricalMLPPolicy], [GaussianMLPPolicy, GatedGaussianMLPPolicy]]
    policy = scramble(sized(classes[is_box][gated](**settings), task))
    if policy.ob_rms:
        policy.ob_rms.update(rng.normal(pick(0, 1e6), 2, (10, 2)))
    if gated:
        gate = scramble(sized(OptionatedMLPDiscriminator(), task)).get_external_parameters()
        policy.set_external_values(pick(None, gate))
        if pick(False, True):
            policy.rebuild_net(1, True, rng)
    return policy


def test_a_repeated_step_is_bit_for_bit_the_policys_own():
    rng = np.random.default_rng(0)
    for _ in range(200):
        policy, rows, noisy = random_policy(rng), rng.choice([1, 2, 10, 40]), rng.integers(2)
        step, results = repeated_step(policy, 1000), []
        assert step != policy.step
        for _ in range(3):
            observations, memory = rng.normal(0, 5, (rows, 2)).astype("f"), np.zeros((rows, 0), "f")
            arguments = observations, memory, policy.noise(rng, rows) if noisy else None
            results.append((step(*arguments), policy.step(*arguments)))
        # Only now, so that a result which a later step has overwritten would show.
        for ours, theirs in results:
            np.testing.assert_equal(ours, theirs)
            assert [each.dtype for each in (ours[0], *ours[1].values())] == [
                each.dtype for each in (theirs[0], *theirs[1].values())
            ]


class Counting(GaussianMLPPolicy):
    calls = 0

    def forward(self, ops, params, inputs):
        Counting.calls += 1
        return GaussianMLPPolicy.forward(self, ops, params, inputs)


class CountingFilter:
    def __call__(self, rows):
        Counting.calls += 1
        return rows


@pytest.mark.parametrize("way", ["subclass", "method", "part"])
def test_a_users_own_code_runs_at_every_step(way):
    policy, Counting.calls = sized(Counting() if way == "subclass" else GaussianMLPPolicy()), 0
    if way == "method":
        policy.forward = lambda *arguments: Counting.forward(policy, *arguments)
    if way == "part":
        policy.ob_rms = CountingFilter()
    before = Counting.calls
    Sampler(Point, policy).on_collect_samples(100)
    assert Counting.calls - before == 100


def test_weights_that_change_in_place_between_batches_count(monkeypatch):
    def batches():
        sampler = Sampler(Point, scramble(sized(GaussianMLPPolicy())), (0, 1), 2)
        first = copy.deepcopy(sampler.on_collect_samples(100).paths)
        sampler.policy.params["policy/out/bias"] += 1
        return first + sampler.on_collect_samples(100).paths

    recorded = batches()
    monkeypatch.setattr(repeated, "_RECORDABLE", ())
    np.testing.assert_equal(recorded, batches())


@pytest.mark.parametrize("use", [np.asarray, bool, np.sort, lambda x: np.add(x, 1, out=np.zeros(1))])
def test_a_recording_refuses_what_it_could_not_repeat(use):
    with pytest.raises(TypeError):
        Recording(lambda x: {"y": use(x)}, np.ones(1))
