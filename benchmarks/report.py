"""Results as a Markdown table, JSON and a plot."""

import json
import os
import platform
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

import jax
from matplotlib.figure import Figure

from benchmarks.measure import Result, Table

TITLES: dict[Table, str] = {
    "core": "The kernels against NumPy",
    "peers": "Against other libraries",
    "clocks": "Hawkes on real clocks",
    "space": "Hawkes in space",
    "accelerator": "On an accelerator",
    "mesh": "On several devices",
    "other": "The other kernels",
}


def machine() -> dict[str, object]:
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def heading(table: Table) -> str:
    middle = ["NumPy ms", f"JAX {jax.default_backend().upper()} ms", "ratio"] if table == "core" else ["ms"]
    last = {"core": [], "peers": ["others: ms (ratio)", "first call"]}.get(table, ["others: ms (ratio)"])
    rules = ["---", *["--:"] * (3 + len(middle)), *["---"] * len(last)]
    return f"\n## {TITLES[table]}\n\n{_line(['job', 'size', *middle, 'compile s', 'peak MB', *last])}\n{_line(rules)}"


def row(result: Result) -> str:
    """A ratio is the other's time over ours. That of the first call counts compiling, and is against the fastest."""
    rivals = {
        name: (_rounded(1e3 * seconds), f"{_rounded(seconds / result.seconds)}×")
        for name, seconds in result.rival_seconds.items()
    }
    peak = "" if result.peak_bytes is None else _rounded(result.peak_bytes / 1e6)
    ours, costs = _rounded(1e3 * result.seconds), [f"{result.compile_seconds:.1f}", peak]
    if result.table == "core":
        return _line([result.name, f"{result.size:,}", rivals["NumPy"][0], ours, rivals["NumPy"][1], *costs])
    cells = [
        result.name,
        f"{result.size:,}",
        ours,
        *costs,
        "; ".join(f"{name} {ms} ({ratio})" for name, (ms, ratio) in rivals.items()),
    ]
    if result.table == "peers":
        first = min(result.rival_seconds.values(), default=0) / (result.seconds + result.compile_seconds)
        cells.append(f"{_rounded(first)}×" if first >= 0.01 else "<0.01×" if rivals else "")
    return _line(cells)


def write(results: list[Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tables = ("\n".join([heading(table), *map(row, rows)]) for table, rows in groupby(results, lambda r: r.table))
    (folder / "results.md").write_text("\n".join([*tables, ""]).lstrip(), encoding="utf-8")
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


def _line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.2g}" if value < 1 else f"{value:.3g}"
