"""A run's results as Markdown."""

from tabulate import tabulate

from benchmarks.agreement import misses
from benchmarks.measure import Result
from benchmarks.packages import PACKAGES
from benchmarks.record import Record, Row

LEGEND = (
    "Times are median seconds. A ratio is the other package's time over lmerpy's: above 1, lmerpy is faster. "
    "(!) marks a fit that missed the criterion."
)


def report(record: Record) -> str:
    rows = record.rows
    blocks = []
    if reused := sorted({package for row in rows.values() for package in row.reused}):
        blocks.append(f"**Not from one run:** times of {', '.join(reused)} are reused from a saved file.")
    if rows:
        packages = [name for name in PACKAGES if any(name in row.results for row in rows.values())]
        table = [_line(name, row, packages) for name, row in rows.items()]
        blocks += [tabulate(table, "keys", "github", disable_numparse=True), LEGEND]
        blocks.append("\n".join(note for name, row in rows.items() for note in _notes(name, row)))
    if record.startup:
        lines = [(case, _seconds(r) + (r.detail and f": {r.detail}")) for case, r in record.startup.items()]
        blocks.append(tabulate(lines, ["start-up", "seconds"], "github", disable_numparse=True))
    versions = {f"{name} {r.version}" for row in rows.values() for name, r in row.results.items() if r.version}
    if versions:
        blocks.append(f"Versions: {'; '.join(sorted(versions))}.")
    blocks.append(f"Hardware: {record.hardware}.")
    return "\n\n".join(filter(None, blocks))


def _seconds(result: Result) -> str:
    return _figure(result.seconds) if result.status == "ok" else result.status


def _figure(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _line(name: str, row: Row, packages: list[str]) -> dict[str, str]:
    missed = misses(row.results, row.is_vast)
    times = {package: r.seconds for package, r in row.results.items() if r.status == "ok"}
    peers = [package for package in times if package != "lmerpy" and package not in missed]
    fastest = min(peers, key=times.__getitem__, default="")
    line = {"workload": name, "data": row.origin}
    for package in packages:
        result = row.results.get(package)
        mark = " (!)" if package in missed else ""
        line[package] = _seconds(result) + mark if result else ""
    line["fastest correct peer"] = fastest
    if "lmerpy" in packages:
        for column, other in {"vs lme4": "lme4", "vs fastest": fastest}.items():
            comparable = {other, "lmerpy"} <= times.keys() and "lmerpy" not in missed
            line[column] = f"{_figure(times[other] / times['lmerpy'])}x" if comparable else ""
        peak = row.results.get("lmerpy", Result()).peak_mb
        line["lmerpy peak MB"] = f"{peak:.0f}" if peak else ""
    return line


def _notes(name: str, row: Row) -> list[str]:
    missed = misses(row.results, row.is_vast)
    notes = {package: f"-2 logLik is off by {gap:+.3g}" for package, gap in missed.items()}
    notes |= {package: r.detail for package, r in row.results.items() if r.status not in ("ok", "n/a")}
    return [f"- {name}, {package}: {note}" for package, note in notes.items()]
