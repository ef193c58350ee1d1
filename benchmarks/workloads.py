"""What is timed. A new workload is one line here; a new task is also one function in each runner that can."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    task: str
    data: str
    formula: str
    nsim: int = 0


SLEEP = "Reaction ~ Days + (Days | Subject)"
MAXIMAL = "rt ~ a * b + (a * b | subj) + (a * b | item)"
INSTEVAL = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
PANEL = "y ~ t + x + (t | person)"

WORKLOADS = {
    "sleep": Workload("lmer", "sleepstudy", SLEEP),
    "sternberg": Workload(
        "lmer", "sternberg", "RT ~ MemorySetSize * Condition + (MemorySetSize * Condition | Participant)"
    ),
    "maximal": Workload("lmer", "items", MAXIMAL),
    "chem97": Workload("lmer", "Chem97", "score ~ gcsecnt + (gcsecnt | school) + (gcsecnt | lea)"),
    "insteval": Workload("lmer", "InstEval", INSTEVAL),
    "star": Workload("lmer", "star", "math ~ gr + sx * eth + cltype + (yrs | id) + (1 | tch) + (yrs | sch)"),
    "panel": Workload("lmer", "panel", PANEL),
    "boot_sleep": Workload("boot", "sleepstudy", SLEEP, nsim=1000),
    "boot_crossed": Workload("boot", "items", "rt ~ a * b + (a | subj) + (a | item)", nsim=200),
    "profile_sleep": Workload("profile", "sleepstudy", SLEEP),
    "cbpp": Workload("glmer", "cbpp", "cbind(incidence, size - incidence) ~ period + (1 | herd)"),
    "contraception": Workload("glmer", "Contraception", "use ~ age + urban + livch + (urban | district)"),
    "verbagg": Workload("glmer", "VerbAgg", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"),
    "items_logit": Workload("glmer", "items", "correct ~ a * b + (a + b | subj) + (a | item)"),
    "panel_logit": Workload("glmer", "panel_100k", "hit ~ t + x + (t | person)"),
    # These include the fit, and no peer runs them.
    "summary_maximal": Workload("summary", "items", MAXIMAL),
    "summary_insteval": Workload("summary", "InstEval", INSTEVAL),
    "summary_panel": Workload("summary", "panel", PANEL),
    "kenward_roger": Workload("kenward_roger", "panel_100k", PANEL),
    "refit_many": Workload("refit_many", "sleepstudy", SLEEP, nsim=20_000),
    # Last, because it takes the longest.
    "ratings": Workload("lmer", "ratings", "y ~ x + (1 | user) + (1 | film)"),
}
