"""Time lmerpy beside lme4 and its Python peers, and print a Markdown table."""

import argparse
import hashlib
import sys
import tempfile
from pathlib import Path

from benchmarks.agreement import misses
from benchmarks.jobs import find_data, write_job
from benchmarks.measure import measure, measure_startup
from benchmarks.packages import PACKAGES, runner_command
from benchmarks.record import Record, Row, describe_hardware, load_rows
from benchmarks.report import report
from benchmarks.workloads import WORKLOADS


def parse_options() -> argparse.Namespace:
    names = ["startup", *WORKLOADS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=names, metavar="WORKLOAD", help=f"default: {', '.join(names)}")
    add("--packages", nargs="+", choices=PACKAGES, help="default: all, or only lmerpy with --reuse")
    add("--data", type=Path, metavar="DIR", help="schema.json and CSV files that replace the default data")
    add("--limit", type=float, default=600, metavar="SECONDS", help="per job, with its warm-up (default 600)")
    add("--python", metavar="PATH", help="interpreter from which peers' environments are made (default 3.12)")
    add("--rscript", metavar="PATH", help="an Rscript with lme4 and jsonlite, instead of installing one")
    add("--save", type=Path, metavar="FILE", help="write the results as JSON")
    add("--reuse", type=Path, metavar="FILE", help="take the other packages' results from a saved file")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in names]:
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(names)}")
    for path in (options.data and options.data / "schema.json", options.reuse):
        if path and not path.is_file():
            parser.error(f"{path} does not exist")
    options.packages = options.packages or (["lmerpy"] if options.reuse else list(PACKAGES))
    return options


def run_workload(name: str, commands: dict[str, list[str]], options: argparse.Namespace) -> Row:
    workload = WORKLOADS[name]
    data, origin = find_data(workload.data, options.data)
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(workload, data, Path(folder))
        digest = hashlib.sha256(repr(workload).encode() + job.with_name("data.csv").read_bytes())
        row = Row(digest.hexdigest()[:16], origin, is_vast=workload.is_vast)
        for package, command in commands.items():
            if workload.is_vast and not PACKAGES[package].iterates:
                continue
            result = row.results[package] = measure(command, job, options.limit)
            outcome = f"{result.seconds:.3g} s" if result.status == "ok" else result.detail
            print(f"{name}, {package}: {outcome}", file=sys.stderr)
    return row


def reuse(name: str, row: Row, saved: Row) -> None:
    if saved.job != row.job:
        print(f"{name}: not reused, the saved results are for other data or another model", file=sys.stderr)
        return
    row.reused = [package for package in saved.results if package not in row.results]
    row.results = saved.results | row.results


def main() -> int:
    options = parse_options()
    saved = load_rows(options.reuse) if options.reuse else {}
    workloads = [name for name in options.workloads if name != "startup"]
    # Install everything before timing anything, so that a missing tool stops the run at once.
    commands = {p: runner_command(p, options.python, options.rscript) for p in options.packages if workloads}
    record = Record(describe_hardware())
    for name in options.workloads:
        if name != "startup":
            record.rows[name] = run_workload(name, commands, options)
        elif "lmerpy" in options.packages:
            record.startup = measure_startup(options.limit)
        if name in saved:
            reuse(name, record.rows[name], saved[name])
        if options.save:  # as it goes, so that an interrupted run keeps what it has
            record.save(options.save)
    print(report(record))
    ours = [row.results["lmerpy"] for row in record.rows.values() if "lmerpy" in row.results]
    failed = any(result.status != "ok" for result in [*ours, *record.startup.values()])
    return int(failed or any("lmerpy" in misses(row.results, row.is_vast) for row in record.rows.values()))


if __name__ == "__main__":
    sys.exit(main())
