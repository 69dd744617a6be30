"""Networks run on one thread, share single operations while that pays, and give the same bits either way."""

import itertools
import threading

import pytest
import torch
from threadpoolctl import ThreadpoolController

from train.baseline import blas
from train.neural import threads


@pytest.fixture
def team(monkeypatch):
    """Two cores, and a clock on which one thread takes 1 ms. Returns a way to say how long the team takes."""
    now, cost, before = [0.0], [0.0], torch.get_num_threads()

    def on_team(operation, arguments, real=threads._on_team):
        now[0] += cost[0]
        return real(operation, arguments)

    ticks = itertools.count()
    monkeypatch.setattr(threads, "cores", lambda: 2)
    monkeypatch.setattr(threads, "_on_team", on_team)
    monkeypatch.setattr(threads, "_team", threads._Team())
    clocks = {"perf_counter": lambda: now[0], "thread_time": lambda: next(ticks) / 1000}
    monkeypatch.setattr(threads, "time", type("Clocks", (), clocks))
    torch.set_num_threads(4)
    yield now, cost
    torch.set_num_threads(before)


def test_sharing_stops_while_the_cores_are_busy_and_starts_again(team):
    (now, cost), used = team, []

    def double(x):
        used.append(torch.get_num_threads())
        return 2 * x

    def threads_used(calls):
        used.clear()
        for _ in range(calls):
            threads.shared(double, torch.ones(3))
        return list(used)

    with threads.one_thread():
        assert threads_used(12)[-3:] == [2, 2, 2]  # the container's two cores, not torch's four
        cost[0] = 0.1
        assert threads_used(4) == [2, 1, 1, 1]
        cost[0], now[0] = 0, now[0] + 1
        assert threads_used(2) == [2, 2]
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 4


def test_an_operation_whose_result_follows_the_threads_is_never_shared(team):
    def uneven(x):
        return x * torch.get_num_threads()

    with threads.one_thread():
        assert {threads.shared(uneven, torch.ones(())).item() for _ in range(20)} == {1}


def test_jobs_side_by_side_each_have_one_thread(team):
    together = threading.Barrier(3, timeout=60)

    def job(number):
        together.wait()
        return number, torch.get_num_threads(), threads.available()

    with threads.one_thread():
        assert threads.side_by_side(job, range(3)) == [(0, 1, 1), (1, 1, 1), (2, 1, 1)]


def test_numpy_gets_its_threads_back_when_the_last_user_leaves():
    def counts():
        return {library["num_threads"] for library in blas._libraries().info()}

    first, second = blas.one_blas_thread(), blas.one_blas_thread()
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)  # as on two threads, where the first to come is the first to go
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {2}
