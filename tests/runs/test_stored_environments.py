"""A run's environment comes back as it was, or is refused."""

import json

import gymnasium
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from irl_lib import UsageError, load, load_policy
from irl_lib.algos import DAgger
from irl_lib.cli.main import main
from irl_lib.envs.source import EnvSource
from irl_lib.envs.stored import decode, encode
from irl_lib.samplers import evaluate_policy
from tests.toys import Point, small_trpo


class Mirrored(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def mirrored():
    return Mirrored(gymnasium.make("Pendulum-v1"))


def test_an_environment_without_the_runs_wrapper_is_refused_and_its_factory_is_taken(tmp_path, capsys):
    small_trpo(mirrored).save(tmp_path)
    run = str(tmp_path)
    for command in (["eval"], ["record", "--out", str(tmp_path / "d.npz")], ["resume"]):
        assert main([*command, run, "--env", "Pendulum-v1"]) == 2
        assert "wrapped in Mirrored" in capsys.readouterr().err
    assert main(["train", "Pendulum-v1", "--reward", run, "--out", str(tmp_path / "new")]) == 2
    assert "wrapped in Mirrored" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"Mirrored.*--env module:function"):
        load(run, lambda: gymnasium.make("Pendulum-v1"))
    with DAgger("Pendulum-v1", expert=run, workers=0) as pupil, pytest.raises(UsageError, match="Mirrored"):
        pupil.step()
    assert main(["eval", run, "--env", f"{__name__}:mirrored", "--episodes", "1", "--json"]) == 0
    expected = evaluate_policy(load_policy(run), mirrored, 1)["mean_return"]
    assert json.loads(capsys.readouterr().out)["mean_return"] == expected
    load(run, lambda: gymnasium.wrappers.RecordEpisodeStatistics(mirrored()))


def test_a_wrapper_of_rewards_is_needed_to_train_on_but_not_to_evaluate(tmp_path):
    small_trpo(lambda: Doubled(gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("Pendulum-v1")))).save(
        tmp_path
    )
    assert main(["eval", str(tmp_path), "--env", "Pendulum-v1", "--episodes", "1"]) == 0
    with pytest.raises(UsageError, match="wrapped in Doubled,"):
        load(tmp_path, "Pendulum-v1")


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("make", [mirrored, lambda: Mirrored(Point())])
def test_the_wrappers_of_a_vector_environments_copies_are_stored(kind, make):
    assert EnvSource(lambda: kind([make])).describe()["wrappers"] == ["Mirrored"]


def test_env_kwargs_come_back_with_their_keys_and_tuples(tmp_path, monkeypatch):
    seen = []
    spec = gymnasium.envs.registration.EnvSpec("Keyed-v0", lambda **given: seen.append(given) or Point())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    arguments = {"pay": {0: 1.0, "0": 2.0, (1, 2): [None]}, "goal": (3, 4), "level": "unheard:of"}
    small_trpo(spec.id, env_kwargs=arguments).save(tmp_path)
    load(tmp_path)
    assert main(["eval", str(tmp_path), "--episodes", "1"]) == 0
    assert len(seen) > 2 and seen == [arguments] * len(seen)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.sampled_from(["a", "@items"])


def containers(inner):
    return st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner, max_size=3)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.recursive(SCALARS, containers, max_leaves=6))
def test_any_plain_value_survives_json(value):
    assert repr(decode(json.loads(json.dumps(encode(value))))) == repr(value)
