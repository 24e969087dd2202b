"""Ctrl-C gets through wherever it lands."""

import gc
import signal
import sys
import threading
from contextlib import suppress

import pytest

import sensitivity
from runners.devices import Hardware
from runners.interrupts import REPEAT_SECONDS, Interruptible
from runners.mapping import backend_for
from tests import support


def press(*_):
    signal.raise_signal(signal.SIGINT)


def in_the_collector():
    gc.callbacks.append(lambda *_: [gc.callbacks.pop(), press()])
    gc.collect(0)


def in_a_finalizer():
    type("Doomed", (), {"__del__": press})()


def under_a_broad_except():
    with suppress(BaseException):
        press()


def turned_into_another_error():
    try:
        press()
    except KeyboardInterrupt:
        raise ImportError from None


def work(steps):
    for _ in range(steps):
        threading.Event().wait(REPEAT_SECONDS / 2)


@pytest.mark.parametrize(
    "land", [in_the_collector, in_a_finalizer, under_a_broad_except, turned_into_another_error]
)
def test_an_interrupt_stops_the_work(land):
    hook, done = sys.unraisablehook, []
    with pytest.raises(KeyboardInterrupt), Interruptible():
        land()
        work(1000)
        done.append("the work")
    assert not done
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert sys.unraisablehook is hook


def test_cleaning_up_is_not_interrupted_again():
    done = []
    with pytest.raises(KeyboardInterrupt), Interruptible():
        try:
            press()
        finally:
            work(6)
            done.append("the cleaning")
    assert done


def test_the_callers_own_handler_stays():
    seen = []
    before = signal.signal(signal.SIGINT, lambda *_: seen.append("the signal"))
    try:
        with Interruptible():
            press()
    finally:
        signal.signal(signal.SIGINT, before)
    assert seen


def test_an_interrupt_does_not_wait_for_a_running_task():
    started, release = threading.Event(), threading.Event()
    with pytest.raises(KeyboardInterrupt), backend_for(Hardware.host(), None) as backend:
        task = backend.submit(lambda: [started.set(), release.wait(60)])
        started.wait()
        press()
    assert task.running()
    release.set()


def test_a_sweep_stops_for_an_interrupt_that_python_drops(tmp_path):
    once = [in_the_collector]

    def model():
        while once:
            once.pop()()
        support.normal_mean(1.0)

    with pytest.raises(KeyboardInterrupt):
        sensitivity.sweep(model, vary={}, out=tmp_path)
    assert not (tmp_path / "summary.csv").exists()
