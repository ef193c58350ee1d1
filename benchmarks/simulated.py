"""Seeded data sets. Those named after a real study copy its size and grouping, and none of its values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial import KDTree

Array = NDArray[Any]


def _uneven(rng: Generator, levels: int, rows: int, spread: float = 1.0) -> Array:
    """Group codes with log-normal group sizes, every level present."""
    weight = np.exp(spread * rng.standard_normal(levels))
    sizes = 1 + rng.multinomial(rows - levels, weight / weight.sum())
    return rng.permutation(np.repeat(np.arange(levels), sizes))


def _effects(rng: Generator, group: Array, sds: list[float], *slopes: Array, cor: float = 0.3) -> Array:
    """Each row's share of a random intercept and equally correlated random slopes."""
    correlation = cor + (1 - cor) * np.eye(len(sds))
    draws = rng.standard_normal((group.max() + 1, len(sds))) @ np.linalg.cholesky(correlation).T * sds
    return np.asarray((draws[group] * np.column_stack([np.ones(len(group)), *slopes])).sum(axis=1))


def _bernoulli(rng: Generator, logit: Array) -> Array:
    return (rng.logistic(size=len(logit)) < logit).astype(np.int64)


def _frame(factors: dict[str, Array], **numbers: Array) -> pd.DataFrame:
    return pd.DataFrame({name: pd.Categorical(codes) for name, codes in factors.items()} | numbers)


def panel(rng: Generator, rows: int, people: int) -> pd.DataFrame:
    """People seen very unequal numbers of times, with a continuous and a binary outcome."""
    person = _uneven(rng, people, rows)
    t = rng.standard_normal(rows)
    x = rng.standard_normal(rows)
    mean = 0.25 + 0.5 * t - 0.35 * x + _effects(rng, person, [1, 0.5], t, cor=0.4)
    return _frame({}, y=rng.normal(mean), hit=_bernoulli(rng, mean), t=t, x=x, person=person)


def ratings(rng: Generator) -> pd.DataFrame:
    """A million ratings of 3,706 films by 6,040 users."""
    rows = 1_000_000
    user = _uneven(rng, 6040, rows)
    film = _uneven(rng, 3706, rows)
    x = rng.standard_normal(rows)
    mean = 3.6 + 0.1 * x + _effects(rng, user, [0.4]) + _effects(rng, film, [0.6])
    return _frame({}, y=rng.normal(mean, 0.9), x=x, user=user, film=film)


def sparse_ratings(rng: Generator, rows: int, users: int, films: int) -> pd.DataFrame:
    """Ratings, and whether the film was liked, where the films' popularity follows a power law."""
    popularity = 1 / np.arange(10, films + 10)
    user = _uneven(rng, users, rows)
    film = rng.choice(films, rows, p=popularity / popularity.sum())
    x = rng.standard_normal(rows)
    eta = 0.1 * x + _effects(rng, user, [0.4]) + _effects(rng, film, [0.6])
    return _frame({}, y=rng.normal(3.5 + eta, 0.9), liked=_bernoulli(rng, 2 * eta), x=x, user=user, film=film)


def items(rng: Generator) -> pd.DataFrame:
    """64 subjects by 48 items in a 2 x 2 Latin square, with 5% of the trials lost."""
    subj, item = np.divmod(np.sort(rng.choice(64 * 48, 2908, replace=False)), 48)
    a = (subj + item) % 2 - 0.5
    b = (subj + item) // 2 % 2 - 0.5
    rt = 820 + 40 * a + 25 * b + 15 * a * b
    rt += _effects(rng, subj, [110, 50, 40, 50], a, b, a * b)
    rt += _effects(rng, item, [70, 40, 35, 45], a, b, a * b)
    logit = 0.8 + 0.5 * a - 0.3 * b
    logit += _effects(rng, subj, [0.8, 0.6, 0.5], a, b) + _effects(rng, item, [0.6, 0.5], a)
    factors = {"subj": subj, "item": item}
    return _frame(factors, a=a, b=b, rt=rng.normal(rt, 170), correct=_bernoulli(rng, logit))


def sternberg(rng: Generator) -> pd.DataFrame:
    """113 participants, each with 10 trials at 3 set sizes in 2 conditions."""
    who, condition, step, _ = np.indices((113, 2, 3, 10)).reshape(4, -1)
    size = 2 * step + 1
    mean = 760 + 35 * size - 70 * condition + 24 * size * condition
    mean = mean + _effects(rng, who, [150, 18, 70, 16], size, condition, size * condition, cor=0.1)
    return _frame({"Participant": who}, RT=rng.normal(mean, 250), MemorySetSize=size, Condition=condition)


def chem97(rng: Generator) -> pd.DataFrame:
    """31,022 pupils in 2,410 schools in 131 education authorities."""
    school = _uneven(rng, 2410, 31_022)
    lea = _uneven(rng, 131, 2410, 0.8)[school]
    gcse = rng.normal(0, 0.87, len(school))
    mean = 5.6 + 2.5 * gcse + _effects(rng, school, [1.05, 0.4], gcse, cor=-0.4)
    mean += _effects(rng, lea, [0.25, 0.12], gcse)
    return _frame({"school": school, "lea": lea}, score=rng.normal(mean, 2.25), gcsecnt=gcse)


def star(rng: Generator) -> pd.DataFrame:
    """24,578 scores of 10,732 pupils over four grades, with up to 1,374 teachers in 80 schools."""
    pupils = 10_732
    teachers = 1374
    rows = 24_578
    seen = rng.random((pupils, 4)) * rng.random((pupils, 1))
    seen[np.arange(pupils), seen.argmax(axis=1)] = 1  # everyone is tested at least once
    pupil, grade = np.divmod(np.sort(np.argsort(-seen, axis=None)[:rows]), 4)
    school = _uneven(rng, 80, pupils, 0.3)[pupil]
    # The few who change school are what keeps pupils from being nested in schools.
    school = np.where(rng.random(rows) < 0.02, rng.integers(80, size=rows), school)
    # A teacher has one grade in one school; those 320 cells share the teachers out evenly.
    cell = 4 * school + grade
    teacher = cell + 320 * rng.integers((teachers - 1 - cell) // 320 + 1)
    sex = rng.integers(2, size=pupils)[pupil]
    ethnicity = rng.choice(6, pupils, p=_ETHNIC_SHARES)[pupil]
    class_type = rng.integers(3, size=teachers)[teacher]
    mean = 485 + 44 * grade + 2 * sex - 20 * (ethnicity == 1) + 7 * (class_type == 0)
    mean = mean + _effects(rng, pupil, [33, 5], grade, cor=-0.3) + _effects(rng, teacher, [17])
    mean += _effects(rng, school, [15, 6], grade, cor=-0.6)
    groups = {"id": pupil, "tch": teacher, "sch": school}
    factors = groups | {"gr": grade, "sx": sex, "eth": ethnicity, "cltype": class_type}
    return _frame(factors, math=rng.normal(mean, 19), yrs=grade)


_ETHNIC_SHARES = [0.65, 0.33, 0.005, 0.005, 0.005, 0.005]


def contraception(rng: Generator) -> pd.DataFrame:
    """A yes or no from 1,934 women in 60 districts."""
    rows = 1934
    district = _uneven(rng, 60, rows, 0.6)
    age = rng.normal(0, 9, rows)
    urban = rng.binomial(1, 0.3, rows)
    children = rng.integers(4, size=rows)
    logit = -1.6 - 0.03 * age + 0.8 * urban + 1.2 * (children > 0)
    logit += _effects(rng, district, [0.6, 0.8], urban, cor=-0.7)
    factors = {"district": district, "use": _bernoulli(rng, logit), "urban": urban, "livch": children}
    return _frame(factors, age=age)


def named_panel(rng: Generator) -> pd.DataFrame:
    """A panel of 500,000 rows whose 50,000 people have ids such as "P3f2a9c1e", with precision weights."""
    data = panel(rng, 500_000, 50_000)
    ids = [f"P{number:08x}" for number in rng.choice(2**32, 50_000, replace=False)]
    return data.assign(person=pd.Categorical(np.array(ids)[data["person"]]), w=rng.uniform(0.5, 2, len(data)))


def wide(rng: Generator) -> pd.DataFrame:
    """50,000 rows in 1,000 groups, with 199 correlated predictors."""
    rows = 50_000
    group = _uneven(rng, 1000, rows, 0.5)
    x = rng.standard_normal((199, rows)) + 0.5 * rng.standard_normal(rows)
    mean = rng.normal(0, 0.2, len(x)) @ x + _effects(rng, group, [0.7])
    return _frame({"g": group}, y=rng.normal(mean), **{f"x{j}": column for j, column in enumerate(x)})


def conditions(rng: Generator) -> pd.DataFrame:
    """300 subjects, each with about 10 trials in each of 8 conditions."""
    subj = _uneven(rng, 300, 24_000, 0.2)
    cond = rng.integers(8, size=len(subj))
    mean = 0.1 * cond + _effects(rng, subj, [1] + [0.6] * 7, *np.eye(8)[1:, cond])
    return _frame({"subj": subj, "cond": cond}, y=rng.normal(mean))


def pairs(rng: Generator) -> pd.DataFrame:
    """200,000 groups of two."""
    pair = np.repeat(np.arange(200_000), 2)
    x = rng.standard_normal(400_000)
    return _frame({"pair": pair}, y=rng.normal(0.3 * x + _effects(rng, pair, [0.8])), x=x)


def nested(rng: Generator) -> pd.DataFrame:
    """400,000 pupils in 20,000 rooms in 2,500 schools in 150 districts."""
    room = _uneven(rng, 20_000, 400_000, 0.3)
    x = rng.standard_normal(400_000)
    school = _uneven(rng, 2500, 20_000, 0.5)[room]
    groups = {"room": room, "school": school, "district": _uneven(rng, 150, 2500, 0.8)[school]}
    mean = 0.3 * x + sum(_effects(rng, codes, [sd]) for codes, sd in zip(groups.values(), [0.5, 0.4, 0.3], strict=True))
    return _frame(groups, y=rng.normal(mean), x=x)


def movers(rng: Generator, far: float) -> pd.DataFrame:
    """Three years of 200,000 pupils in 20,000 schools. Each year a tenth move: a share `far` of them to any
    school, and the others to one of the 20 nearest."""
    pupils = 200_000
    schools = 20_000
    places = rng.random((schools, 2))
    nearest = KDTree(places).query(places, 21)[1][:, 1:]
    path = [_uneven(rng, schools, pupils, 0.3)]
    for _ in range(2):
        near = nearest[path[-1], rng.integers(20, size=pupils)]
        target = np.where(rng.random(pupils) < far, rng.integers(schools, size=pupils), near)
        path.append(np.where(rng.random(pupils) < 0.1, target, path[-1]))
    school = np.concatenate(path)
    year, pupil = np.divmod(np.arange(3 * pupils), pupils)
    mean = 0.3 * year + _effects(rng, pupil, [1]) + _effects(rng, school, [0.5])
    return _frame({"pupil": pupil, "school": school}, y=rng.normal(mean), year=year)


def counts(rng: Generator) -> pd.DataFrame:
    """20,000 counts of 100 species at 500 sites, Poisson and negative binomial."""
    rows = 20_000
    site = _uneven(rng, 500, rows, 0.5)
    species = _uneven(rng, 100, rows, 0.5)
    x, z = rng.standard_normal((2, rows))
    mean = np.exp(0.8 + 0.3 * x - 0.2 * z + _effects(rng, site, [0.5]) + _effects(rng, species, [0.7]))
    count = rng.poisson(mean)
    clumped = rng.poisson(mean * rng.gamma(2, 1 / 2, rows))
    return _frame({"site": site, "species": species}, count=count, clumped=clumped, x=x, z=z)


def survey(rng: Generator) -> pd.DataFrame:
    """1,200 visits to 60 sites over 12 years, with a count that has extra zeros, a proportion and an amount."""
    rows = 1_200
    site = _uneven(rng, 60, rows, 0.3)
    year = _uneven(rng, 12, rows, 0.1)
    x = rng.standard_normal(rows)
    wet = rng.integers(2, size=rows)
    eta = 0.35 * x - 0.5 * wet + _effects(rng, site, [0.6, 0.3], x) + _effects(rng, year, [0.35])
    is_absent = _bernoulli(rng, -0.9 + 0.9 * wet + _effects(rng, site, [0.8]))
    count = (1 - is_absent) * rng.negative_binomial(2.5, 2.5 / (2.5 + np.exp(1.3 + eta)))
    precision = np.exp(2 + 0.7 * wet)
    cover = rng.beta(precision / (1 + np.exp(-eta)), precision / (1 + np.exp(eta))).clip(1e-5, 1 - 1e-5)
    root = np.exp((0.8 + eta) / 2)  # of the mean, for Tweedie's power 1.5 and a dispersion of 1.5
    biomass = rng.gamma(rng.poisson(root / 0.75), 0.75 * root)
    return _frame({"site": site, "year": year, "wet": wet}, x=x, count=count, cover=cover, biomass=biomass)


def inflated_counts(rng: Generator) -> pd.DataFrame:
    """100,000 negative binomial counts with extra zeros, at 2,000 sites."""
    site = _uneven(rng, 2_000, 100_000)
    x = rng.standard_normal(len(site))
    mean = np.exp(1 + 0.4 * x + _effects(rng, site, [0.6]))
    return _frame({"site": site}, y=_bernoulli(rng, 1 - 0.7 * x) * rng.negative_binomial(2, 2 / (2 + mean)), x=x)


def diary(rng: Generator, people: int = 2_000, days: int = 28) -> pd.DataFrame:
    """Daily reports with a random slope, autocorrelated residuals and skipped days."""
    person, day = np.divmod(np.arange(people * days), days)
    lags = np.abs(np.subtract.outer(range(days), range(days)))
    noise = rng.multivariate_normal(np.zeros(days), 0.5**lags, people).ravel()
    x = rng.standard_normal(len(day))
    y = 0.3 * x + _effects(rng, person, [1, 0.4], x, cor=0.25) + noise
    return pd.DataFrame({"y": y, "x": x, "day": day + 1, "person": person})[rng.random(len(day)) > 0.15]


def trial(rng: Generator, patients: int = 1_000, visits: int = 10) -> pd.DataFrame:
    """A two-arm trial with growing variance and dropout."""
    patient, visit = np.divmod(np.arange(patients * visits), visits)
    lags = np.abs(np.subtract.outer(range(visits), range(visits)))
    sds = np.linspace(1, 2, visits)
    noise = rng.multivariate_normal(np.zeros(visits), (0.4 + 0.6 * 0.7**lags) * np.outer(sds, sds), patients).ravel()
    arm = patient % 2
    baseline = rng.standard_normal(patients)[patient]
    data = pd.DataFrame({"y": 0.5 * baseline + 0.05 * visit * arm + noise, "baseline": baseline})
    data = data.assign(arm=pd.Categorical(arm), visit=pd.Categorical(visit + 1), patient=pd.Categorical(patient))
    return data[visit < rng.geometric(0.04, patients)[patient]]


SIMULATED: dict[str, Callable[[Generator], pd.DataFrame]] = {
    "panel": partial(panel, rows=1_000_000, people=50_000),
    "panel_100k": partial(panel, rows=100_000, people=5_000),
    "ratings": ratings,
    "ratings_sparse": partial(sparse_ratings, rows=1_000_000, users=100_000, films=30_000),
    "ratings_32m": partial(sparse_ratings, rows=32_000_000, users=200_948, films=84_432),
    "items": items,
    "diary": diary,
    "trial": trial,
    "survey": survey,
    "inflated_counts": inflated_counts,
    "sternberg": sternberg,
    "Chem97": chem97,
    "star": star,
    "Contraception": contraception,
    "movers_near": partial(movers, far=0),
    "movers_anywhere": partial(movers, far=1),
    **{make.__name__: make for make in (named_panel, wide, conditions, pairs, nested, counts)},
}
