"""How a solver's run ended. Kernels cannot raise under `jit`, so they return one of these."""

from enum import IntEnum


class Status(IntEnum):
    """How a solver's run stands. A state holds it as an integer, and `Status(int(state.status)).message` has words."""

    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    NOT_FINITE = 3

    @property
    def message(self) -> str:
        return {
            Status.RUNNING: "still running",
            Status.CONVERGED: "converged",
            Status.OUT_OF_STEPS: "ran out of steps before it converged",
            Status.NOT_FINITE: "met a value that is not finite",
        }[self]
