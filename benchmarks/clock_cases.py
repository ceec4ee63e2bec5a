"""The default Hawkes fit on real clocks, beside the textbook one. Run as a program, this prints its accuracy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
lazy from sklearn.metrics import average_precision_score

from benchmarks import clock_data as data
from benchmarks.measure import Case, Job
from jaxproc import hawkes

_SEEDS = 20

type Draw = Callable[..., data.Columns]

_CLOCKS: dict[str, Draw] = {
    "plain numbers": data.plain_numbers,
    "dates with no cycle": data.steady_dates,
    "bare dates": data.bare_dates,
    "opening hours": data.trades,
    "a weekly cycle": data.weekly_cycle,
    "a yearly cycle": data.yearly_cycle,
}
_TYPES: dict[str, Draw] = {
    "10 types": partial(data.rare_types, n_types=10, children="next"),
    "200 rare types that excite themselves": data.rare_types,
    "200 rare types that excite any": partial(data.rare_types, children="any"),
    "200 rare types that excite one other": partial(data.rare_types, children="next"),
}


def fitted(columns: data.Columns, textbook: bool = False, n_types: int | None = None) -> Any:
    """`n_types` counts the types that have no events too, so that data sets share compiled code."""
    model = hawkes.HawkesProcess(progress=False, **({"schedule": None, "l1": 0} if textbook else {}))  # type: ignore[arg-type]
    if n_types:
        return model.fit(hawkes.as_events(columns["time"], columns["type"], n_types=n_types))
    return model.fit(
        columns, time="time", type="type" if "type" in columns else None, resolution=0 if textbook else None
    )


def _branching(model: Any) -> float:
    return model.key_figures()["branching ratio"].value


def _fit(draw: Draw, size: int) -> Job:
    columns = draw(np.random.default_rng(0), 0.5, size)

    def check(model: Any) -> None:
        np.testing.assert_allclose(_branching(model), 0.5, atol=0.07)

    def converged(*models: Any) -> None:
        assert all(model.converged_ for model in models)

    rivals: dict[str, Any] = {"textbook": partial(fitted, columns, True)}
    is_quick = len(set(columns.get("type", ()))) < 100  # the plain maximum of 200 types takes many seconds
    return Job(None, (), rivals, converged, check, partial(fitted, columns), [*rivals] * is_quick)


CASES = [
    *(
        Case(f"default fit, {name}", "events", (6000, 100_000), (), partial(_fit, draw), "clocks")
        for name, draw in _CLOCKS.items()
    ),
    *(
        Case(f"default fit, {name}", "events", (3000,), (), partial(_fit, draw), "clocks")
        for name, draw in [*_TYPES.items()][:2]
    ),
]


def _print_accuracy() -> None:
    print("| events | none planted: default | textbook | 0.5 planted: default | textbook |\n| --- |" + " --: |" * 4)
    for name, draw in (_CLOCKS | _TYPES).items():
        cells = []
        for planted in 0.0, 0.5:
            sets = [draw(np.random.default_rng(1000 + seed), planted) for seed in range(_SEEDS)]
            for textbook, chosen in (False, sets), (True, sets * ("200" not in name)):
                found = np.array(
                    [_branching(fitted(columns, textbook, 200 if "200" in name else None)) for columns in chosen]
                )
                cells.append(f"{found[abs(found - planted).argmax()]:.2f}" if chosen else "")
        print("|", " | ".join([name, *cells]), "|", flush=True)
    adjacency, columns = data.sparse_network(np.random.default_rng(1000))
    for textbook in False, True:
        model = fitted({name: column[:10_000] for name, column in columns.items()}, textbook)
        score = model.score(columns, since=columns["time"][10_000])
        precision = average_precision_score(adjacency.ravel() > 0, model.adjacency_.ravel())
        print(f"Sparse network, {textbook=}: held-out ℓ {score:,.0f}, average precision {precision:.2f}")


if __name__ == "__main__":
    _print_accuracy()
