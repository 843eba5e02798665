"""Each fault is injected into a running graph, which must end with its cause and leave nothing behind."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

pytest.importorskip("lava", reason="needs the lava extra")

import psutil

from lava_esr.errors import BackendError, InputError
from lava_esr.processes import health
from lava_esr.processes.streams import Source, run_graph
from lava_esr.processes.supervisor import Supervisor, supervise
from tests.processes.leaks import nothing_leaks, survivors

# isort: split
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io.injector import Injector, PyLoihiInjectorModel
from lava.proc.lif.models import PyLifModelBitAcc
from lava.proc.lif.process import LIF

pytestmark = pytest.mark.timeout(90)
QUICK = {"stall_s": 0.6, "busy_s": 0.6}


@contextmanager
def ends_with(kind, cause):
    with nothing_leaks(), pytest.raises(kind, match=cause):
        yield


def after_two_messages(action, **options):
    def items():
        yield from (1, 2)
        action()
        yield 3

    return lambda: Source(items(), name="camera", **options).out


def throw(error):
    raise error


def stock_graph(model=PyLifModelBitAcc):
    """Stock Lava as its users write it."""
    neurons = LIF(shape=(3,), bias_mant=np.array([1, 2, 3]), bias_exp=6, vth=100)
    neurons.run(RunSteps(5), Loihi2SimCfg(exception_proc_model_map={LIF: model}))
    voltages = neurons.v.get()
    neurons.stop()
    return voltages.tolist()


def test_runs_in_a_row_give_their_results_and_leak_nothing():
    with nothing_leaks():
        for _ in range(3):
            assert supervise(stock_graph) == [320, 640, 960]
            assert list(run_graph(after_two_messages(int))) == [1, 2, 3]


def test_channels_have_no_name_that_could_stay_behind():
    def named_memory():
        yield [region.path for region in psutil.Process().memory_maps() if "/psm_" in region.path]

    assert list(run_graph(lambda: Source(named_memory()).out)) == [[]]


@pytest.mark.parametrize(
    ("action", "kind", "cause"),
    [
        (lambda: 1 / 0, BackendError, "Process camera raised ZeroDivisionError: division by zero"),
        (lambda: throw(InputError("a bad file; fix it")), InputError, "^a bad file; fix it$"),
        (lambda: sys.exit(4), BackendError, "Process camera raised SystemExit: 4"),
        (lambda: os._exit(0), BackendError, "Process camera exited with status 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), BackendError, "Process camera was killed by SIGKILL"),
        (lambda: os.kill(os.getpid(), signal.SIGSTOP), BackendError, "Process camera is stuck: a signal"),
        (lambda: threading.Event().wait(), BackendError, "Process camera is stuck: it has neither computed"),
        (lambda: sum(itertools.count()), BackendError, "Process camera is stuck: it has computed for"),
        (lambda: os.kill(os.getppid(), signal.SIGKILL), BackendError, "the graph was killed by SIGKILL"),
        (lambda: os.kill(os.getppid(), signal.SIGSTOP), BackendError, "the graph is stuck: a signal"),
    ],
    ids=[
        *("exception", "own error", "sys.exit", "os._exit", "killed", "stopped", "asleep", "spinning"),
        *("host killed", "host stopped"),
    ],
)
def test_a_fault_in_a_worker(action, kind, cause):
    def act_and_linger():
        action()
        time.sleep(60)

    with ends_with(kind, cause):
        list(run_graph(after_two_messages(act_and_linger), **QUICK))


def test_an_error_carries_the_workers_traceback():
    with pytest.raises(BackendError) as caught:
        list(run_graph(after_two_messages(lambda: throw(KeyError("lens")))))
    assert "in throw" in str(caught.value.__cause__)


def test_a_wrong_port_shape():
    class WrongShape(PyLifModelBitAcc):
        def run_spk(self):
            self.s_out.send(np.zeros(7))

    def main():
        first, second = LIF(shape=(3,)), LIF(shape=(3,), name="second")
        first.s_out.connect(second.a_in)
        first.run(RunSteps(5), Loihi2SimCfg(exception_proc_model_map={LIF: WrongShape}))

    with ends_with(BackendError, r"Process LIF raised AssertionError: data.shape=\(7,\)"):
        supervise(main)


def test_a_model_that_cannot_be_built():
    class Broken(PyLifModelBitAcc):
        def __init__(self, proc_params):
            raise OSError("no such device")

    with ends_with(BackendError, "Process LIF raised OSError: no such device"):
        supervise(lambda: stock_graph(Broken))


def test_an_error_while_the_graph_is_wired():
    with ends_with(BackendError, "builds the graph raised AssertionError: Shapes .* are incompatible"):
        supervise(lambda: LIF(shape=(3,)).s_out.connect(LIF(shape=(4,)).a_in))


def test_a_deadlock():
    def main():
        unfed = Injector((1,))
        unfed.run(RunSteps(1), Loihi2SimCfg(exception_proc_model_map={Injector: PyLoihiInjectorModel}))

    with ends_with(BackendError, "deadlocked"):
        supervise(main, **QUICK)


def test_a_time_out():
    with ends_with(BackendError, "no answer within 0.3 s"):
        Supervisor(lambda link: time.sleep(60)).receive(0.3)


def test_a_live_source_may_wait():
    assert list(run_graph(after_two_messages(lambda: time.sleep(1.5), live=True), **QUICK)) == [1, 2, 3]


def compute_for(seconds):
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        pass


def test_compiling_is_no_endless_loop_but_one_after_it_is():
    def slow_to_compile():
        pass

    @numba.extending.overload(slow_to_compile)
    def compile_it():
        compute_for(2)
        return lambda: None

    def items():
        numba.njit(lambda: slow_to_compile())()
        yield "compiled"
        sum(itertools.count())

    numba.njit(lambda: 1)()  # the first compile of all imports much of numba before it says that it has begun
    graph = run_graph(lambda: Source(items()).out, busy_s=1)
    assert next(graph) == "compiled"
    with pytest.raises(BackendError, match="it has computed for 1 s"):
        next(graph)


def test_a_long_step_is_named_once_and_left_to_finish(monkeypatch, caplog):
    monkeypatch.setattr(health, "NOTICE_S", 0.2)
    assert list(run_graph(after_two_messages(lambda: compute_for(1)))) == [1, 2, 3]
    assert sum(message.startswith("Process camera has computed") for message in caplog.messages) == 1


def test_a_step_on_many_cores_is_timed_by_the_clock(monkeypatch):
    table, cpu_s = health.StatusTable(), itertools.count(step=64)
    table.add("host")
    table.pid[table.add("worker")] = os.getpid()
    worker = SimpleNamespace(
        oneshot=nullcontext, status=lambda: "running", cpu_times=lambda: (next(cpu_s), 0)
    )
    monkeypatch.setattr(psutil, "Process", lambda pid: worker)
    watch = health.StallWatch(table, stall_s=3, busy_s=3)
    assert [bool(watch.diagnose(1, 0)) for _ in range(4)] == [False, False, False, True]


def test_a_slow_reader_is_no_deadlock_and_may_walk_away():
    with nothing_leaks():
        for number in run_graph(lambda: Source(itertools.count()).out, **QUICK):
            time.sleep(0.25)
            if number == 8:
                break


def test_torch_runs_on_its_threads_after_it_ran_in_the_parent():
    torch = pytest.importorskip("torch")

    def threaded_sum():
        yield int(torch.ones(1 << 22).add(1).sum()), torch.get_num_threads()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = list(threaded_sum())
        assert list(run_graph(lambda: Source(threaded_sum()).out)) == expected
    finally:
        torch.set_num_threads(threads)


SCRIPT = """
import itertools, multiprocessing, os, signal, sys, time
multiprocessing.Lock()  # fixes the start method before Lava is imported, as a data loader does
signal.signal(signal.SIGINT, signal.default_int_handler)
from lava_esr.processes.streams import Source, run_graph

def items():
    yield os.getpgrp()
    time.sleep(60)

graph = run_graph(lambda: Source(items(), live=True).out)
try:
    print(next(graph), flush=True)
    if sys.argv[1] == "wait":
        next(graph)
finally:
    print("tidied up")
"""


@pytest.mark.parametrize(
    ("number", "status", "cause"),
    [
        (signal.SIGINT, -signal.SIGINT, "KeyboardInterrupt"),
        (signal.SIGTERM, 128 + signal.SIGTERM, "ended by SIGTERM"),
        (signal.SIGKILL, -signal.SIGKILL, ""),
        (None, 0, ""),
    ],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL", "exit without closing"],
)
def test_the_end_of_a_script(number, status, cause):
    command = [sys.executable, "-c", SCRIPT, "wait" if number else "leave"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, cwd=Path(__file__).parents[2], **pipes) as script:
        group = int(script.stdout.readline())
        if number:
            assert len(survivors({group}, patience_s=0)) == 4  # host, source, sink and runtime service
            os.killpg(script.pid, number)  # as a terminal does
        printed, errors = script.stdout.read(), script.stderr.read()
    assert script.returncode == status
    assert cause in errors if cause else errors == ""
    assert ("tidied up" in printed) == (number != signal.SIGKILL)
    assert survivors({group}) == []


def test_an_interrupt_in_a_notebook():
    jupyter = pytest.importorskip("jupyter_client.manager", reason="needs ipykernel")
    kernel, client = jupyter.start_new_kernel()
    try:
        texts = []

        def interrupt_on_output(message):
            if message["msg_type"] == "stream":
                texts.append(message["content"]["text"])
                if len(texts) == 1:
                    time.sleep(0.5)  # until the cell waits for the graph; in `print`, it would not end it
                    kernel.interrupt_kernel()

        cell = SCRIPT.replace('sys.argv[1] == "wait"', "True")
        reply = client.execute_interactive(cell, output_hook=interrupt_on_output, timeout=60)
        assert reply["content"]["ename"] == "KeyboardInterrupt"
        assert survivors({int(texts[0].split()[0])}) == []
        cell = "assert list(run_graph(lambda: Source([1, 2]).out)) == [1, 2]"
        assert client.execute_interactive(cell, timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
