"""What is timed. A new workload is one line here; a new task is also one function in each runner that can."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    task: str
    data: str
    formula: str
    nsim: int = 0
    family: str = "binomial"  # of a glmer task
    ziformula: str = "~ 0"  # of a glmmTMB task, with the next
    dispformula: str = "~ 1"
    series: str = ""  # of an lme task: the form of its AR(1) residuals
    weights: str = ""  # a column
    form: str = "pandas"  # or "strings", with factors as plain text, or "polars"
    reml: bool = True  # of an lmer task
    is_vast: bool = False  # only packages with an iterative solver run it, and their criteria are estimates


SLEEP = "Reaction ~ Days + (Days | Subject)"
MAXIMAL = "rt ~ a * b + (a * b | subj) + (a * b | item)"
INSTEVAL = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
PANEL = "y ~ t + x + (t | person)"
TRIAL = "y ~ baseline + arm * visit + us(visit | patient)"
MOVERS = "y ~ year + (1 | pupil) + (1 | school)"
RATINGS = "~ x + (1 | user) + (1 | film)"
COUNTS = "~ x + z + (1 | site) + (1 | species)"
SURVEY = "~ x + wet + (x | site) + (1 | year)"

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
    "zinb": Workload("glmmTMB", "survey", f"count {SURVEY}", family="nbinom2", ziformula="~ wet + (1 | site)"),
    "beta": Workload("glmmTMB", "survey", f"cover {SURVEY}", family="beta_family", dispformula="~ wet"),
    "tweedie": Workload("glmmTMB", "survey", f"biomass {SURVEY}", family="tweedie"),
    "counts": Workload("glmmTMB", "inflated_counts", "y ~ x + (1 | site)", family="nbinom2", ziformula="~ x"),
    "ordinal": Workload("clmm", "VerbAgg", "resp ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)"),
    "loblolly": Workload("nlmer", "Loblolly", "height ~ SSasymp(age, Asym, R0, lrc) ~ (Asym | Seed)"),
    "diary": Workload("lme", "diary", "y ~ x + (x | person)", series="~ day | person"),
    "trial": Workload("mmrm", "trial", TRIAL),
    "trial_kr": Workload("mmrm_kenward_roger", "trial", TRIAL),
    # Other shapes and forms of data.
    "wide": Workload("lmer", "wide", f"y ~ {' + '.join(f'x{j}' for j in range(199))} + (1 | g)"),
    "factor_slope": Workload("lmer", "conditions", "y ~ cond + (cond | subj)"),
    "pairs": Workload("lmer", "pairs", "y ~ x + (1 | pair)"),
    "nested": Workload("lmer", "nested", "y ~ x + (1 | district) + (1 | school) + (1 | room)"),
    "movers_near": Workload("lmer", "movers_near", MOVERS),
    "movers_anywhere": Workload("lmer", "movers_anywhere", MOVERS),
    "string_ids": Workload("lmer", "named_panel", PANEL, form="strings"),
    "polars": Workload("lmer", "named_panel", PANEL, form="polars"),
    "weights": Workload("lmer", "named_panel", PANEL, weights="w"),
    "poisson": Workload("glmer", "counts", f"count {COUNTS}", family="poisson"),
    "negative_binomial": Workload("glmer", "counts", f"clumped {COUNTS}", family="negative_binomial"),
    # These include the fit, and no peer runs them.
    "kenward_roger": Workload("kenward_roger", "panel_100k", PANEL),
    "refit_many": Workload("refit_many", "sleepstudy", SLEEP, nsim=20_000),
    # Last, because they take the longest.
    "ratings": Workload("lmer", "ratings", f"y {RATINGS}"),
    "ratings_sparse": Workload("lmer", "ratings_sparse", f"y {RATINGS}", reml=False, is_vast=True),
    "liked_sparse": Workload("glmer", "ratings_sparse", f"liked {RATINGS}", is_vast=True),
    "ratings_32m": Workload("lmer", "ratings_32m", f"y {RATINGS}", reml=False, is_vast=True),
}
