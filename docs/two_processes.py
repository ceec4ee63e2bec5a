"""Two processes on this machine fit one Hawkes process and one FM, each from its own half of the data.

Run it with no arguments. On a cluster, a scheduler starts the processes, and each runs `work`.
"""

import socket
import subprocess
import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import sync_global_devices
from scipy.sparse import csr_array

from jaxproc import fm, hawkes


def work(mesh: jax.sharding.Mesh, rank: int) -> None:
    # In place of a file of its own, each process makes up its stretch of time, and its ratings.
    truth = hawkes.Params(baseline=np.array([0.3, 0.1]), adjacency=np.array([[0.4, 0.0], [0.5, 0.2]]), decay=1.5)
    drawn = hawkes.simulate(jax.random.key(rank), truth, duration=10_000.0, capacity=16_384).events
    times, types = (np.asarray(part)[np.asarray(drawn.mask)] for part in (drawn.times, drawn.types))
    process = hawkes.HawkesProcess(mesh=mesh).fit(hawkes.as_events(10_000.0 * rank + times.astype(float), types))

    tastes, rng = np.random.default_rng(0).normal(size=(500, 2)), np.random.default_rng(1 + rank)
    ids = rng.integers([0, 300], [300, 500], (20_000, 2))
    X = csr_array((np.ones(ids.size), ids.ravel(), 2 * np.arange(len(ids) + 1)), (len(ids), len(tastes)))
    y = tastes[ids].prod(1).sum(1) + 0.5 * rng.normal(size=len(ids))
    ratings = fm.FMRegressor(n_iter=50, random_state=0, mesh=mesh).fit(X[:-2000], y[:-2000])

    print(
        f"process {rank}: {len(times):,} of {process.n_events_:,} events, decay {process.decay_:.3f}; "
        f"FM intercept {ratings.w0_:.4f}, R2 {ratings.score(X[-2000:], y[-2000:]):.2f} on its own held-out rows"
    )


def join(address: str, rank: int) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, heartbeat_timeout_seconds=20)
    sync_global_devices("started")  # CPUs give up on a first exchange if one process is late for it
    work(jax.sharding.Mesh(jax.devices(), "data"), rank)


def launch() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    processes = [subprocess.Popen([sys.executable, __file__, address, str(rank)]) for rank in range(2)]
    return max(abs(process.wait()) for process in processes)


if __name__ == "__main__":
    sys.exit(join(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else launch())
