"""Run studies in processes that are kept for a while, and that may die or hang without harm."""

import multiprocessing
import time
from multiprocessing.connection import wait

from tests.audit.generator import generate
from tests.audit.outcome import CRASH, TIMEOUT, Outcome
from tests.audit.trial import trial

# JAX keeps every program that it has compiled.
STUDIES_PER_PROCESS = 30
EXIT_SECONDS = 10


def _serve(connection):
    while (number := connection.recv()) is not None:
        connection.send(trial(number, generate(number)))


class _Worker:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.number, self.studies_left = None, STUDIES_PER_PROCESS

    def begin(self, number, seconds):
        self.number, self.deadline = number, time.monotonic() + seconds
        self.studies_left -= 1
        self.connection.send(number)

    def finish(self):
        """The study's outcome, once it has arrived or the time is up."""
        try:
            if self.connection.poll():
                outcome, self.number = self.connection.recv(), None
                return outcome
            finding = (TIMEOUT, "it was stopped")
        except (EOFError, ConnectionError):
            self.process.join()
            finding = (CRASH, f"the process ended with code {self.process.exitcode}")
        self.studies_left = 0
        return Outcome(self.number, generate(self.number).kind, [finding])

    def stop(self):
        if self.number is None and self.process.is_alive():
            self.connection.send(None)
            self.process.join(EXIT_SECONDS)
        self.process.kill()
        self.process.join()
        self.connection.close()


def outcomes(numbers, processes, seconds):
    """Yield each study's outcome as it ends. None gets more than `seconds`."""
    waiting, busy, idle = list(numbers)[::-1], [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                busy.append(idle.pop() if idle else _Worker())
                busy[-1].begin(waiting.pop(), seconds)
            soonest = min(worker.deadline for worker in busy)
            ready = wait([worker.connection for worker in busy], soonest - time.monotonic())
            for worker in [
                w for w in busy if w.connection in ready or w.deadline <= time.monotonic()
            ]:
                yield worker.finish()
                busy.remove(worker)
                if worker.studies_left:
                    idle.append(worker)
                else:
                    worker.stop()
    finally:
        for worker in busy + idle:
            worker.stop()
