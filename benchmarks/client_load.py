"""How many workers one client can keep busy.

Stand-in tasks return, at once, the thinned results of a large logistic sweep. The
client stores them as in a real run. Its processor time per task, the scheduler's included, sets
how many tasks of a real length it can take in.
"""

import tempfile
import time

import numpy as np
from distributed import Client, LocalCluster

from runners.cluster import LOOPBACK, Cluster
from runners.mapping import Task, completed
from sensitivity.engine.checkpoint import Checkpoint
from sensitivity.engine.fit import Fit, Fitted
from sensitivity.engine.tasks import THINNED_DRAWS
from sensitivity.results.draws import DrawWriter
from sensitivity.results.folder import Folder
from sensitivity.stats.estimate import Estimate

TASKS = 400
SETTINGS_PER_TASK, SIZE = 2, 26


def stand_in(keys):
    values, ends = np.ones((SIZE, 4, THINNED_DRAWS), np.float32), np.ones((4, SIZE))
    return [Fitted(Fit.without_draws(SIZE, Estimate(0.0)), None, values.copy(), ends) for _ in keys]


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
        checkpoint, draws = Checkpoint(folder, fresh=True), DrawWriter()
        keys = np.arange(TASKS * SETTINGS_PER_TASK).astype(str).reshape(TASKS, -1).tolist()
        backend, start = Cluster(client), time.process_time()
        for task, results in completed(backend, (Task(stand_in, (), own) for own in keys)):
            checkpoint.write(dict(zip(task.items, results, strict=True)), "")
            for result in results:
                draws.add(result.values)
        seconds = (time.process_time() - start) / TASKS / SETTINGS_PER_TASK
    print(
        f"The client and scheduler spend {1000 * seconds:.1f} ms on each setting: "
        f"{1 / seconds:,.0f} a second."
    )


if __name__ == "__main__":
    main()
