"""Results as Markdown."""

from benchmarks.results import Result, Results

_HEADER = (
    "| Case | Tool | Median s | Range s | CPU s | Peak MB | Ratio | Check | Note |",
    "|---|---|--:|--:|--:|--:|---|---|---|",
)
_LEGEND = (
    "Figures are medians. Times are of whole processes unless a note says otherwise. CPU and memory (PSS) are summed "
    "over a tool's processes and leave out the database server, which runs on the same machine, without TLS."
)


def markdown(results: Results) -> str:
    rows = [_row(result, results.ratio(result)) for result in results.results]
    setting = [f"- {name}: {value}" for name, value in results.setting.items()]
    return "\n".join([*_HEADER, *rows, "", _LEGEND, "", *setting])


def _row(result: Result, ratio: str) -> str:
    times = [run.seconds for run in result.runs]
    cells = (
        result.case,
        result.tool,
        _number(result.seconds, 2),
        f"{min(times):.2f} to {max(times):.2f}" if len(times) > 1 else "",
        _number(result.median("cpu_seconds"), 1),
        _number(result.median("peak_megabytes"), 0),
        ratio,
        f"**{result.problem}**" if result.problem else "ok",
        result.note,
    )
    return "| " + " | ".join(" ".join(cell.replace("|", "/").split()) for cell in cells) + " |"


def _number(value: float | None, places: int) -> str:
    return "" if value is None else f"{value:,.{places}f}"
