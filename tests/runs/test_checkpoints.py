import collections
import csv
import errno
import json
import os
import shutil
import signal
import threading
import time

import cloudpickle
import numpy as np
import pytest

from irl_lib import UsageError, load, load_policy
from irl_lib.algos import A3C, TRPO, AdversarialTrainer, OptionGAN
from irl_lib.cli.main import main
from irl_lib.discriminators import OptionatedMLPDiscriminator
from irl_lib.policies import GatedGaussianMLPPolicy, GaussianMLPPolicy, MLPValueFunction
from irl_lib.runs import files, interrupts
from irl_lib.samplers.statistics import EpisodeTracker
from irl_lib.state import restore, snapshot
from tests.toys import SMALL, Point, point_experts, run_script, same_future, small_imitator, small_trpo

pytestmark = pytest.mark.usefixtures("no_pictures", "no_xla")


def rows(folder):
    with open(folder / "progress.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with small_trpo("Pendulum-v1", checkpoint_seconds=0, eval_every=200, eval_episodes=1) as algo:
        algo.log_to(folder)
        algo.learn(1000, lambda row: row["Iteration"] < 3, progress=False)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


def test_resume_goes_on_from_another_folder_with_other_workers_to_the_planned_end(run, capsys):
    with open(run / "progress.csv", "a") as file:
        file.write("4,800,200\n5,10")  # rows after the checkpoint, one of them half written
    before = rows(run)[:3]
    assert main(["resume", str(run), "--workers", "1"]) == 0
    after = rows(run)
    assert after[:3] == before
    assert [row["TotalTimesteps"] for row in after] == ["200", "400", "600", "800", "1000"]
    assert float(after[-1]["MaxKL"]) == pytest.approx(0.02 * (1 - 0.95 / 3))  # at 80% of the whole run
    assert float(after[3]["ElapsedSeconds"]) > float(after[2]["ElapsedSeconds"])
    assert main(["resume", str(run)]) == 0
    assert "already has 1,000 steps" in capsys.readouterr().out
    assert main(["resume", str(run), "--steps", "1200", "--workers", "0"]) == 0
    assert float(rows(run)[-1]["MaxKL"]) == pytest.approx(0.02 * (1 - 0.95 * 4 / 9))
    assert json.loads((run / "config.json").read_text())["steps"] == load_policy(run).ob_rms.count == 1200


def test_the_best_policy_is_kept_beside_the_last(tmp_path, capsys):
    algo, scores = small_trpo("Pendulum-v1", eval_every=200), iter([1, 5, 3])
    algo.evaluate = lambda episodes: {"mean_return": next(scores)}
    algo.learn(600, progress=False).save(tmp_path)
    assert (load_policy(tmp_path, best=True).ob_rms.count, load_policy(tmp_path).ob_rms.count) == (400, 600)
    assert (load(tmp_path).best_return, load(tmp_path).best_policy.ob_rms.count) == (5, 400)
    for flags in (["--best"], []):
        assert main(["eval", str(tmp_path), "--episodes", "1", *flags]) == 0
    assert len(set(capsys.readouterr().out.splitlines())) == 2
    with pytest.warns(UserWarning, match="held another run"):
        small_trpo().save(tmp_path)
    with pytest.raises(UsageError, match="eval_every"):
        load_policy(tmp_path, best=True)


def test_a_trainer_of_ones_own_parts_goes_on_after_rebuild_net_with_its_demonstrations(tmp_path):
    class Counting(TRPO):
        checkpointed = ("updates",)
        updates = 0

        def learn_paths(self, paths):
            self.updates += 1
            return {**super().learn_paths(paths), "Updates": self.updates}

    experts = [{**path, "source": f"=file {index // 3}"} for index, path in enumerate(point_experts())]
    algo = Counting(Point, GatedGaussianMLPPolicy(hidden_sizes=4), MLPValueFunction(hidden_sizes=4), **SMALL)
    trainer = AdversarialTrainer(
        algo, OptionatedMLPDiscriminator(hidden_sizes=4, gate_hidden_sizes=3, gradient_penalty_weight=0), experts
    )
    trainer.step()
    trainer.rebuild_net(1, stop_old_option_gradients=True)
    trainer.save(tmp_path)
    loaded = AdversarialTrainer.load(tmp_path, Point, algo=Counting)
    assert [path["source"] for path in loaded.experts] == [path["source"] for path in trainer.experts]
    assert (loaded.policy.num_options, loaded.algo.policy.num_options) == (2, 3)
    same_future(trainer, loaded)
    assert loaded.history[-1]["Updates"] == 2


def test_a_learner_process_hands_its_state_to_checkpoints_and_back_at_close(tmp_path):
    with TRPO(Point, None, MLPValueFunction(hidden_sizes=4), learner_process=True, **SMALL) as algo:
        algo.step()
        algo.save(tmp_path)
        algo.step()
    assert load(tmp_path, Point).value_function._ob_rms.count == 200
    assert (algo.value_function._ob_rms.count, algo.iteration) == (400, 2)


def test_what_a_file_cannot_hold_must_be_passed_again(tmp_path):
    class Shaped(TRPO):
        shaping: object = None

    small_trpo(cls=Shaped, shaping=abs).save(tmp_path)
    for arguments, advice in [
        (dict(), r"load\(run, shaping="),
        (dict(shaping=abs), "pass it to load as env"),
        (dict(shaping=abs, env="CartPole-v1"), r"The run has Box\(2\) observations"),
        (dict(shaping=abs, env=Point, gamma=0.5), "keeps its gamma"),
        (dict(shaping=abs, env=Point, worker=1), "Did you mean 'workers'"),
    ]:
        with pytest.raises(UsageError, match=advice):
            load(tmp_path, **arguments)
    assert load(tmp_path, Point, shaping=abs).shaping is abs
    with pytest.raises(UsageError, match="holds a Shaped, not a OptionGAN"):
        OptionGAN.load(tmp_path, Point, shaping=abs)
    Shaped.__name__ = "Forgotten"
    with pytest.raises(UsageError, match="import it first"):
        load(tmp_path, Point, shaping=abs)


def test_loading_never_unpickles(run):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(run / "ran"),)

    arrays = dict(np.load(run / "checkpoint.npz"))
    np.savez(run / "checkpoint.npz", **{**arrays, "0": np.array([Trap()])})
    with pytest.raises(UsageError, match="damaged"):
        load(run / "checkpoint.npz")
    assert not (run / "ran").exists()


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_is_used(run):
    whole = (run / "checkpoint.npz").read_bytes()
    expected = load(run).get_param_values()
    for position in np.random.default_rng(0).integers(len(whole), size=40):
        (run / "checkpoint.npz").write_bytes(whole[:position] + bytes([whole[position] ^ 255]) + whole[position + 1 :])
        try:
            assert (load(run / "checkpoint.npz").get_param_values() == expected).all()  # a byte of no meaning
        except UsageError as error:
            assert "checkpoint.npz is damaged" in str(error)
    (run / "checkpoint.npz").write_bytes(whole[:1000])
    with pytest.warns(UserWarning, match="checkpoint.npz is damaged.*previous_checkpoint.npz"):
        algo = load(run)
    assert algo.iteration == 2
    with algo, pytest.warns(UserWarning, match="had got further"):
        algo.log_to(run)
        algo.learn(200, progress=False)
    assert load(run / "previous_checkpoint.npz").iteration == 2  # and not the damaged one
    for path in run.glob("*checkpoint.npz"):
        path.write_text("text")
    with pytest.raises(UsageError, match=r"/checkpoint.npz is damaged.*not a zip file.*previous.* damaged too"):
        load(run)


def test_a_changed_shape_in_a_large_array_counts_as_damage(tmp_path):
    small_trpo(policy=GaussianMLPPolicy()).save(tmp_path)
    path = tmp_path / "checkpoint.npz"
    path.write_bytes(path.read_bytes().replace(b"(64, 64)", b"(24, 64)"))
    with pytest.raises(UsageError, match="damaged"):
        load(tmp_path, Point)


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(run, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with load(run) as algo:
        algo.log_to(run)
        monkeypatch.setattr(files.os, "fsync", full)
        with pytest.raises(UsageError, match=r"Cannot write .*policy.npz: No space left"):
            algo.learn(progress=False)
        monkeypatch.setattr(algo.logger.outputs[-1], "write_row", full)
        with pytest.raises(UsageError, match="Cannot write the logs: No space left"):
            algo.step()
    assert load(run).iteration == 3
    assert not list(run.glob("*.tmp"))


def test_a_full_disk_is_also_named_in_the_words_of_tensorflows_writer(run, monkeypatch):
    def full():
        raise RuntimeError(f"events.out; {os.strerror(errno.ENOSPC)}\n\tFailed to flush 1 events")

    algo = load(run)
    algo.log_to(run)
    algo.logger.outputs[-1].close()
    monkeypatch.setattr(algo.logger.outputs[-1], "close", full)
    with pytest.raises(UsageError, match="Cannot write the logs: No space left"):
        algo.close()


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "an infinity")])
def test_bad_weights_never_reach_a_checkpoint(run, value, name):
    algo = load(run)
    algo.value_function.coeffs[1] = value
    with pytest.raises(FloatingPointError, match=f"algo/value_function/coeffs holds {name}"):
        algo.save(run)
    assert np.isfinite(load(run).value_function.coeffs).all()


def test_two_live_runs_cannot_share_a_folder_and_a_stale_one_cannot_take_it_back(run):
    first, second = load(run), load(run)
    first.log_to(run)
    for write in (second.log_to, second.save):
        with pytest.raises(UsageError, match="Another live run"):
            write(run)
    first.learn(200, progress=False).close()
    with pytest.raises(UsageError, match="already holds a run"):
        second.log_to(run)
    with load(run) as third:
        third.log_to(run)
        third.learn(400, progress=False)
    with pytest.raises(UsageError, match="Another run has written"):
        first.learn(200, progress=False)
    assert load(run).iteration == len(rows(run)) == 6


def test_a_model_that_holds_a_folder_can_be_sent_to_workers(tmp_path):
    with A3C(Point, n_actors=1, workers=0) as algo:
        algo.log_to(tmp_path)
        cloudpickle.loads(cloudpickle.dumps(algo))
        with pytest.raises(UsageError, match="Another live run"):
            small_trpo().save(tmp_path)


@pytest.mark.parametrize("stuck", [False, True])
@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_ends_the_run_with_a_checkpoint_after_the_iteration_or_soon(run, monkeypatch, number, error, stuck):
    monkeypatch.setattr(interrupts, "_PATIENCE_SECONDS", 0.05 if stuck else 60)
    algo, before = load(run, checkpoint_seconds=1000), signal.getsignal(number)

    def learn_paths(paths):
        if algo.iteration == 4:
            os.kill(os.getpid(), number)
            time.sleep(60 * stuck)
        return {}

    algo.learn_paths = learn_paths
    algo.log_to(run)
    with pytest.raises(error):
        algo.learn(10_000, progress=False)
    assert load(run).iteration == (4 if stuck else 5)
    assert signal.getsignal(number) == before


def test_under_open_mpi_a_signal_does_not_wait_for_the_iteration(run, monkeypatch):
    algo = load(run)
    algo.learn_paths = lambda paths: os.kill(os.getpid(), signal.SIGTERM) if algo.iteration == 4 else {}
    algo.log_to(run)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    with pytest.raises(SystemExit):
        algo.learn(10_000, progress=False)
    assert load(run).iteration == 4


def test_a_run_on_another_thread_saves_too(tmp_path):
    algo = small_trpo()
    algo.learn_paths = lambda paths: {}
    algo.log_to(tmp_path)
    thread = threading.Thread(target=algo.learn, args=(200, None, False))
    thread.start()
    thread.join()
    assert load(tmp_path, Point).iteration == 1


KILLED = """
import csv, os, signal, sys, warnings
from irl_lib import load
from irl_lib.algos.rl import on_policy
from irl_lib.runs.tensorboard import TensorBoardOutput

# A kill after the policy and before the checkpoint leaves a newer policy, which is kept aside.
warnings.filterwarnings("ignore", "The run had got further|.*checkpoint.npz is missing")
# Without TensorFlow a fork is safe, and nearly all of a run's time goes to writing.
on_policy.tensorflow = TensorBoardOutput.write_row = lambda *_: None

class Quick(on_policy.OnPolicyAlgorithm):
    def learn_paths(self, paths):
        self.policy.set_param_values(self.get_param_values() * 0 + self.iteration + 1)

with Quick("CartPole-v1", timesteps_per_batch=2, n_envs=1, workers=0, checkpoint_seconds=0) as algo:
    algo.log_to("run")

def kill_before(number, names):
    calls = iter(range(1, number + 1))

    def watch(frame, event, function):
        # Text has a `replace` too.
        is_file_call = event == "c_call" and function.__name__ in names and not isinstance(function.__self__, str)
        if is_file_call and next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)

drafts = 0
moments = [(number, ["write"]) for number in (1, 3, 10, 30, 100, 300)]
for moment in moments + [(number, ["open", "fsync", "replace", "unlink"]) for number in range(1, 21)]:
    child = os.fork()
    if not child:
        algo = load("run")
        algo.log_to("run")
        kill_before(*moment)
        algo.learn(10**9, progress=False)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    drafts += any(name.endswith("npz.tmp") for name in os.listdir("run"))
    with load("run") as algo:
        algo.log_to("run")
        algo.step()
        assert algo.iteration == len(algo.history) and (algo.get_param_values() == algo.iteration).all()
    assert [row["Iteration"] for row in csv.DictReader(open("run/progress.csv"))] == [
        str(number + 1) for number in range(algo.iteration)
    ]
assert drafts
print(algo.iteration)
"""


def test_a_run_that_is_killed_before_any_of_its_file_operations_goes_on_each_time(tmp_path):
    result = run_script(KILLED, tmp_path)
    assert int(result.stdout) > 1 and not result.stderr


def test_after_a_resume_the_first_short_episodes_do_not_pull_the_curve_down():
    def episode(agent, length):
        return dict(agentid=agent, rewards=np.ones(length), timesteps=np.arange(length), terminated=True)

    tracker = EpisodeTracker()
    tracker.update([episode(0, 100), episode(1, 100), episode(1, 10)])
    tracker.start_again()
    assert tracker.update([episode(1, 10)])["TrueAverageReturn"] is None
    assert tracker.update([episode(0, 100), episode(1, 100), episode(1, 10)])["TrueAverageReturn"] == 70


def test_what_no_checkpoint_can_hold_is_named():
    with pytest.raises(UsageError, match="cannot hold this set"):
        snapshot({"seen": {1}})


def test_a_dict_keeps_its_kind():
    counts = restore(collections.defaultdict(int, old=1), snapshot({"seen": 2}))
    assert (dict(counts), counts["unseen"]) == ({"seen": 2}, 0)


def test_a_run_without_a_checkpoint_or_with_a_newer_one_is_refused(run, monkeypatch):
    monkeypatch.setattr(files, "FORMAT_VERSION", 1)
    with pytest.raises(UsageError, match="format version 2"):
        load(run)
    for path in run.glob("*checkpoint.npz"):
        path.unlink()
    with pytest.raises(UsageError, match=r"has no checkpoint\.npz"):
        load(run)


def test_stop_inverse_lasts(tmp_path):
    model = small_imitator()
    model.stop_inverse()
    model.save(tmp_path)
    assert load(tmp_path, Point).inverse is False
