"""One peer's job for 5 priors, and then for a subset of the larger designs. It prints JSON."""

import json
import resource
import sys
import time

from benchmarks.peers import build
from benchmarks.peers.fitting import fit_all
from benchmarks.peers.summary import passing_share, write_csv
from benchmarks.workloads import workload


def main(peer_name, name, options, subset, out):
    peer, job = build(peer_name, name, json.loads(options)), workload(name)
    report = {"ready_at": time.time()}
    tables, _ = fit_all(peer, job.settings(5))
    write_csv(tables, out)
    report["five"] = {
        "done_at": time.time(),
        "passing": passing_share(tables),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    if int(subset):
        tables, seconds = fit_all(peer, job.subset(int(subset)))
        report["subset"] = {"seconds_each": seconds, "passing": passing_share(tables)}
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
