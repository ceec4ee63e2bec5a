import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from jaxproc._core.arrays.chunks import CHUNK_NUMBERS
from jaxproc._core.xla.code_space import make_room_for_code

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first worker would take most of a GPU's memory
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_disable_most_optimizations", True)  # also for a fixture that comes before the first test
jax.config.update("jax_traceback_in_locations_limit", 0)  # source lines in compiled code only slow its making

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """The suite's time is mostly compilation. So its workers and their programs share a cache, new for each run."""
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.TemporaryDirectory(prefix="jaxproc-tests-")
    config.add_cleanup(folder.cleanup)
    for name, value in {"compilation_cache_dir": folder.name, "persistent_cache_min_compile_time_secs": 0}.items():
        jax.config.update(f"jax_{name}", value)
        os.environ[f"JAX_{name.upper()}"] = str(value)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers fill the cores, and its idle threads spin


@pytest.fixture(autouse=True)
def _quick_compilation(request):
    jax.config.update("jax_disable_most_optimizations", request.node.get_closest_marker("heavy") is None)


@pytest.fixture(autouse=True)
def _room_for_code():
    """Each program maps memory of its own, and the whole suite's would pass Linux's limit for one process."""
    make_room_for_code()


@pytest.fixture
def form_for(monkeypatch):
    """Makes the kernels take the form that they have on a back end, and if asked, cut small arrays into chunks."""

    def choose(backend, chunk_numbers=None):
        jax.clear_caches()
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        for name in CHUNK_NUMBERS if chunk_numbers else ():
            monkeypatch.setitem(CHUNK_NUMBERS, name, chunk_numbers)

    yield choose
    jax.clear_caches()


@pytest.fixture
def mesh():
    return jax.sharding.Mesh(jax.devices("cpu"), "data")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=["float32", "float64"])
def tolerance(request):
    """Runs the test in each precision, and gives the relative error that it allows."""
    with jax.enable_x64(request.param == "float64"):
        yield {"float32": 2e-5, "float64": 1e-11}[request.param]


@pytest.fixture(scope="session")
def real_events():
    folder = Path(__file__).parents[2] / "shared" / "data" / "events"
    if not folder.is_dir():
        pytest.skip(f"real data is not distributed with the project, and {folder} is absent")
    return folder
