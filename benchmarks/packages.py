"""Who is timed, and the environment each one runs in."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = CHECKOUT / ".benchmarks"
RUNNERS = Path(__file__).resolve().parent / "runners"


@dataclass(frozen=True)
class Package:
    runner: str
    requirements: tuple[str, ...] = ()
    iterates: bool = False  # and so can run the vast workloads


PACKAGES = {
    "lmerpy": Package("run_lmerpy", iterates=True),
    "lme4": Package("run_lme4.R", ("r-lme4=2.0_6", "r-jsonlite")),
    "glmmTMB": Package("run_glmmtmb.R", ("r-glmmtmb=1.1.14", "r-jsonlite")),
    "ordinal": Package("run_ordinal.R", ("r-ordinal=2025.12_29", "r-jsonlite")),
    "nlme": Package("run_nlme.R", ("r-nlme=3.1_170", "r-jsonlite")),
    "mmrm": Package("run_mmrm.R", ("r-mmrm=0.3.18", "r-jsonlite")),
    "statsmodels": Package("run_statsmodels", ("statsmodels==0.15.0",)),
    "glmm": Package("run_glmm", ("glmm==0.6.2", "pandas", "polars")),
    "mixedlm": Package("run_mixedlm", ("mixedlm==1.3.0", "pandas", "polars")),
    "mixedlm-rs": Package("run_mixedlm_rs", ("mixedlm-rs==0.2.0",)),
    "gpboost": Package("run_gpboost", ("gpboost==1.8.0",), iterates=True),
}


def runner_command(name: str, python: str | None, rscript: str | None) -> list[str]:
    """The command that runs a job for this package, which is installed first if need be."""
    package = PACKAGES[name]
    if package.runner.endswith(".R"):
        return [rscript or _environment(name, "bin/Rscript", None), str(RUNNERS / package.runner)]
    inside = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
    interpreter = _environment(name, inside, python) if package.requirements else sys.executable
    return [interpreter, "-m", f"benchmarks.runners.{package.runner}"]


def _environment(name: str, executable: str, python: str | None) -> str:
    package = PACKAGES[name]
    home = ENVIRONMENTS / name
    # The stamp is written last, so an interrupted install or a changed pin starts afresh.
    stamp = home / "installed.txt"
    wanted = "\n".join(package.requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {name} into {home}", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)
        ENVIRONMENTS.mkdir(exist_ok=True)
        (ENVIRONMENTS / ".gitignore").write_text("*\n")
        if package.runner.endswith(".R"):
            _install_r(home, package.requirements)
        else:
            _install_python(home, home / executable, package.requirements, python)
        stamp.write_text(wanted)
    return str(home / executable)


def _install_r(home: Path, requirements: tuple[str, ...]) -> None:
    _run("micromamba", "create", "-qy", "-p", home, "--override-channels", "-c", "conda-forge", *requirements)


def _install_python(home: Path, interpreter: Path, requirements: tuple[str, ...], base: str | None) -> None:
    uv = [sys.executable, "-m", "uv"] if find_spec("uv") else ["uv"]
    if shutil.which(uv[0]):
        _run(*uv, "venv", "-q", "--no-project", "--python", base or "3.12", home)
        _run(*uv, "pip", "install", "-q", "--python", interpreter, *requirements)
    else:
        _run(base or "python3.12", "-m", "venv", home)
        _run(interpreter, "-m", "pip", "install", "-q", *requirements)


def _run(*command: str | Path) -> None:
    try:
        subprocess.run(command, check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        advice = "Give --python or --rscript, or leave the package out with --packages."
        raise SystemExit(f"Could not install: {error}\n{advice}") from error
