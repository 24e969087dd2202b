"""How many workers one client can keep busy.

Stand-in tasks return, at once, results of the size that the logistic workload's chunks have. The
client stores them as in a real run. Its processor time per task, the scheduler's included, sets
how many tasks of a real length it can take in.
"""

import tempfile
import time

import numpy as np
from distributed import Client, LocalCluster
from sensitivity.engine.journal import Entry, Journal

from runners.cluster import LOOPBACK, Cluster
from runners.mapping import Task, run_all
from sensitivity.engine.fit import Fit
from sensitivity.results.draws import DrawWriter
from sensitivity.results.folder import Folder

TASKS = 400
SETTINGS_PER_TASK, DRAWS, SIZE = 2, 1600, 26


def main():
    options = {
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "worker_dashboard_address": f"{LOOPBACK}:0",
    }
    with (
        LocalCluster(n_workers=1, threads_per_worker=4, **options) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as out,
        Folder(out) as folder,
    ):
        journal, draws, keys = Journal(folder, fresh=True), DrawWriter(), map(str, range(10**9))

        def store(future):
            positions, values = future.result()
            fit = Fit({str(column): np.zeros(SIZE) for column in range(20)})
            journal.write({next(keys): Entry(fit, each) for each in positions})
            for each in values:
                draws.add(each)
            return ()

        backend, start = Cluster(client), time.process_time()
        run_all(backend, [Task(np.ones, ((2, SETTINGS_PER_TASK, SIZE, DRAWS),), store)] * TASKS)
        seconds = (time.process_time() - start) / TASKS / SETTINGS_PER_TASK
    print(
        f"The client and scheduler spend {1000 * seconds:.1f} ms on each setting: "
        f"{1 / seconds:,.0f} a second."
    )


if __name__ == "__main__":
    main()
