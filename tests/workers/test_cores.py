import os
import sys
import time

import pytest

from irl_lib.workers.cores import rotate_cores
from irl_lib.workers.transports import ProcessTransport
from tests.workers.test_transports import Doer, do

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a process be moved.")


@pytest.fixture
def moves(monkeypatch):
    """The calls that set an affinity, on a machine with the cores 2, 5 and 7. Process 9 is tied, and 8 has died."""
    calls = []

    def set_affinity(pid, cores):
        if pid == 8:
            raise ProcessLookupError
        calls.append((pid, set(cores)))

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {5} if pid == 9 else {2, 5, 7})
    monkeypatch.setattr(os, "sched_setaffinity", set_affinity)
    return calls


def test_each_process_gets_the_next_core_and_is_then_free_again(moves):
    rotate_cores([1, 2, 3], 4)
    assert moves[:3] == [(1, {5}), (2, {7}), (3, {2})]
    assert dict(moves) == {1: {2, 5, 7}, 2: {2, 5, 7}, 3: {2, 5, 7}}


@pytest.mark.parametrize("pids", [[1, 2], [1, 2, 3, 4], [1, 2, 9]])
def test_nothing_moves_with_more_or_fewer_processes_than_cores_or_with_a_tied_one(moves, pids):
    rotate_cores(pids, 1)
    assert not moves


def test_a_death_leaves_no_process_tied(moves):
    rotate_cores([1, 8, 3], 0)
    assert moves == [(1, {2}), (1, {2, 5, 7})]


def test_workers_take_turns_from_their_second_task_on_and_only_while_all_are_busy(monkeypatch):
    turns = []
    monkeypatch.setattr("irl_lib.workers.transports.rotate_cores", lambda pids, turn: turns.append(turn))
    transport = ProcessTransport([Doer(0), Doer(1)], "Doer")
    transport.call(do(lambda _: time.sleep(0.1)))
    assert not turns
    transport.call(do(lambda _: None))
    transport.call(do(lambda _: time.sleep(1)))
    assert len(turns) > 1 and turns == list(range(1, len(turns) + 1))
    transport.call(do(lambda _: None))
    turns.clear()
    transport.call(do(lambda name: time.sleep(2 * name)))
    assert len(turns) < 25  # a hundred would fit into the wait
    transport.close()
