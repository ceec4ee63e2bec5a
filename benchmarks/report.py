"""Results as a Markdown table, JSON and a plot."""

import json
import os
import platform
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

import jax
from matplotlib.figure import Figure

from benchmarks.measure import Result

HEADER = (
    "| kernel | size | ms | compile s | peak MB | growth: time, memory | others: ms (their time over ours) |\n"
    "| --- | --: | --: | --: | --: | --- | --- |"
)


def machine() -> dict[str, object]:
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def row(result: Result, smaller: Result | None) -> str:
    """`smaller` is the result before this one. Growth is shown where that is the same case at a tenth the size."""
    growth = ""
    if smaller is not None and (smaller.name, 10 * smaller.size) == (result.name, result.size):
        growth = f"{result.seconds / smaller.seconds:.1f}×, {result.peak_bytes / smaller.peak_bytes:.1f}×"
    rivals = "; ".join(
        f"{name} {_rounded(1e3 * seconds)} ({_rounded(seconds / result.seconds)}×)"
        for name, seconds in result.rival_seconds.items()
    )
    own = _rounded(1e3 * result.seconds), f"{result.compile_seconds:.1f}", _rounded(result.peak_bytes / 1e6)
    return "| " + " | ".join([result.name, f"{result.size:,}", *own, growth, rivals]) + " |"


def write(results: list[Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = map(row, results, [None, *results])
    (folder / "results.md").write_text("\n".join([HEADER, *rows, ""]), encoding="utf-8")
    report = {"machine": machine(), "results": [asdict(result) for result in results]}
    (folder / "results.json").write_text(json.dumps(report, indent=1), encoding="utf-8")
    _plot(results).savefig(folder / "scaling.png", dpi=110)


def _plot(results: list[Result]) -> Figure:
    cases = [list(group) for _, group in groupby(results, lambda result: result.name)]
    columns = min(4, len(cases))
    rows = -(-len(cases) // columns)
    figure = Figure((3.6 * columns, 2.8 * rows), layout="constrained")
    rivals = list(dict.fromkeys(name for result in results for name in result.rival_seconds))
    for place, case in enumerate(cases, 1):
        axes = figure.add_subplot(rows, columns, place, xlabel=case[0].counted, ylabel="ms")
        axes.loglog([each.size for each in case], [1e3 * each.seconds for each in case], "ko-", label="jaxproc")
        for colour, name in enumerate(rivals):
            points = [(each.size, 1e3 * each.rival_seconds[name]) for each in case if name in each.rival_seconds]
            if points:
                axes.loglog(*zip(*points, strict=True), "s--", color=f"C{colour}", label=name)
        axes.set_title(case[0].name, fontsize=10)
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.legend(fontsize=8)
    return figure


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.2g}" if value < 1 else f"{value:.3g}"
