import numpy as np
import pytest
from gymnasium import spaces

from irl_lib import UsageError, export, load_policy, policies
from irl_lib.cli.main import main
from irl_lib.envs.spaces import Space, Spaces
from irl_lib.nn import init_mlp, mlp
from irl_lib.policies import GaussianMLPPolicy, Policy
from tests.toys import ROOT, scramble, sized

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

# Idle threads would spin, and take the other tests' core.
ONE_THREAD = onnxruntime.SessionOptions()
ONE_THREAD.intra_op_num_threads = 1
VECTOR, IMAGE = spaces.Box(-9, 9, (3,)), spaces.Box(0, 255, (9, 10, 3), np.uint8)
OBSERVATIONS = [VECTOR, IMAGE, spaces.Dict(frame=IMAGE, joints=VECTOR)]
ACTIONS = [
    spaces.Box(np.float32([-2, 0]), np.float32([1, 5])),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3]),
]
CLASSES = [getattr(policies, name) for name in policies.__all__ if name.endswith("Policy") and name != "Policy"]


def agree(policy, path, observation_space, rows=5):
    session = onnxruntime.InferenceSession(str(export(policy, path)), ONE_THREAD)
    space, memory = policy.spaces.observation, np.zeros((rows, policy.memory_size), np.float32)
    observation_space.seed(0)
    for _ in range(3):
        observations = space.flatten(space.stack([observation_space.sample() for _ in range(rows)]))
        theirs = session.run(None, {"observations": observations, **({"memory": memory} if memory.size else {})})
        actions, _, memory = policy.step(observations.astype(policy.row_dtype), memory, None)
        ours = [policy.spaces.action.clip(actions), *([memory] if memory.size else [])]
        assert [(each.shape, each.dtype) for each in theirs] == [(each.shape, each.dtype) for each in ours]
        for left, right in zip(theirs, ours):
            np.testing.assert_allclose(left, right, atol=2e-4)


@pytest.mark.parametrize("policy_class", CLASSES, ids=lambda each: each.__name__)
def test_onnxruntime_gives_every_policys_noiseless_actions(policy_class, tmp_path):
    tried = 0
    for observation in OBSERVATIONS:
        for action in ACTIONS:
            both = Spaces(Space.of(observation), Space.of(action), 10)
            if policy_class.serves(both):
                small = {"hidden_sizes": (6, 5), "n_lstm": 4}
                policy = policy_class(**{name: small[name] for name in small.keys() & policy_class.declared_settings()})
                policy, tried = scramble(sized(policy, both), scale=0.3), tried + 1
                if policy.ob_rms:
                    policy.ob_rms.update(np.random.default_rng(0).normal(1, 1, (20, len(policy.ob_rms.mean))))
                agree(policy, tmp_path / "policy.onnx", observation)
    assert tried


@pytest.mark.parametrize(
    "policy_class, observation", [("MixturePolicy", VECTOR), ("ConvolutionalMixturePolicy", IMAGE)]
)
def test_a_history_and_chunks_travel_in_the_memory(policy_class, observation, tmp_path):
    both = Spaces(Space.of(observation), Space.of(ACTIONS[0]), 10)
    policy = sized(getattr(policies, policy_class)(history=3, chunk=2), both)
    agree(scramble(policy, scale=0.1), tmp_path / "policy.onnx", observation)


def test_a_run_exports_from_the_command_line_with_its_discriminators_gate(tmp_path):
    run, out = ROOT / "tests/runs/checkpoints-1/optiongan-trpo", tmp_path / "new" / "policy.onnx"
    assert main(["export", str(run), "--out", str(out)]) == 0
    policy = load_policy(run)
    rows = np.float32(np.random.default_rng(0).normal(size=(9, policy.spaces.observation.size)))
    (actions,) = onnxruntime.InferenceSession(str(out)).run(None, {"observations": rows})
    assert policy.gate is not None
    np.testing.assert_allclose(actions, policy.act(rows, deterministic=True)[0], atol=1e-5)


class Own(Policy):
    def init_params(self, rng):
        return init_mlp(rng, "net", [4, 5, 2])

    def forward(self, ops, params, inputs):
        x = inputs["observations"]
        mu = mlp(ops, params, "net", ops.concat([x[:, ::-1], ops.softplus(x[:, :1]) ** 2]), "elu")
        return {"action_dist_mu": ops.sigmoid(mu) - ops.mean(x, 1)[:, None], "action_dist_logstd": ops.zeros_like(mu)}


class Sorting(Own):
    def forward(self, ops, params, inputs):
        return super().forward(ops, params, {"observations": np.sort(inputs["observations"])})


def test_a_users_own_policy_exports_unless_it_leaves_ops(tmp_path):
    both = Spaces(Space.of(VECTOR), Space.of(ACTIONS[0]), 10)
    agree(sized(Own(), both), tmp_path / "own.onnx", VECTOR)
    with pytest.raises(UsageError, match=r"numpy\.sort"):
        export(sized(Sorting(), both), tmp_path / "sorting.onnx")


@pytest.mark.parametrize("content", [b"my notes", b""])
def test_another_file_is_never_replaced(content, tmp_path):
    (tmp_path / "mine.onnx").write_bytes(content)
    with pytest.raises(UsageError, match="already exists"):
        export(sized(GaussianMLPPolicy()), tmp_path / "mine.onnx")
    assert (tmp_path / "mine.onnx").read_bytes() == content
