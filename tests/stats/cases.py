"""Writes cases.jsonl, the reference values for shared/src/stats.

Run it in this folder with scipy, statsmodels and scikit-learn installed.
"""

import json
import warnings

import numpy as np
import statsmodels.api as sm
from scipy import stats
from sklearn import metrics
from statsmodels.stats import contingency_tables, multitest, proportion

warnings.simplefilter("ignore")
random = np.random.default_rng(4)
cases = []


def plain(value):
    """As JSON, with null for what is not finite."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, np.ndarray)):
        return [plain(item) for item in value]
    if isinstance(value, (float, np.number)):
        if not np.isfinite(value):
            return None
        return int(value) if value == int(value) else float(value)
    return value


def case(kind, a, b, expected, **more):
    cases.append(plain({"kind": kind, **more, "a": a, "b": b, "expected": expected}))


def draw(category, n, chance):
    if category == "continuous":
        return random.beta(4 * chance, 4 * (1 - chance), n).round(2)
    return random.binomial(1 if category == "binary" else 5, chance, n).astype(float)


def counts(hits_a, n_a, hits_b, n_b):
    hits, n = hits_a + hits_b, n_a + n_b
    interval = proportion.confint_proportions_2indep(hits_b, n_b, hits_a, n_a, method="newcomb")
    found = {"difference": hits_b / n_b - hits_a / n_a, "interval": interval}
    if min(n_a, n_b) * min(hits, n - hits) / n >= 10:
        z, p = proportion.proportions_ztest([hits_b, hits_a], [n_b, n_a])
        return {**found, "test": "two_proportion_z", "statistic": z, "p_value": p}
    in_b = np.arange(max(0, hits - n_a), min(hits, n_b) + 1)
    extreme = in_b[abs(in_b * n - hits * n_b) >= abs(hits_b * n - hits * n_b)]
    p = stats.hypergeom.pmf(extreme, n, hits, n_b).sum()
    return {**found, "test": "exact_permutation", "p_value": p}


def arms(category, a, b):
    if not len(a) or not len(b):
        return {"difference": None, "interval": None, "p_value": None}
    if category == "binary":
        return counts(int(sum(a)), len(a), int(sum(b)), len(b))
    found = {"difference": np.mean(b) - np.mean(a)}
    t = stats.ttest_ind(b, a, equal_var=False)
    varies = min(len(a), len(b)) > 1 and np.ptp(a) + np.ptp(b) > 0
    if varies:
        found["interval"] = t.confidence_interval()
    if category == "ordinal":
        u = stats.mannwhitneyu(b, a, method="asymptotic")
        p = u.pvalue if np.ptp([*a, *b]) else 1.0
        return {**found, "test": "mann_whitney_u", "statistic": u.statistic, "p_value": p}
    if min(len(a), len(b)) > 1 and not np.ptp([*a, *b]):
        return {**found, "p_value": 1.0}  # SciPy gives NaN.
    return {**found, "test": "welch_t", "statistic": t.statistic, "p_value": t.pvalue}


def paired(category, a, b):
    change = np.round(b - a, 12)
    if not len(a):
        return {"difference": None, "p_value": None}
    found = {"difference": change.mean()}
    if category == "binary":
        test = contingency_tables.mcnemar([[0, sum(change > 0)], [sum(change < 0), 0]])
    elif not change.any():
        return {**found, "p_value": 1.0}
    else:
        test = stats.wilcoxon(change)
        if np.ptp(change):
            found["interval"] = stats.ttest_rel(b, a).confidence_interval()
    return {**found, "statistic": test.statistic, "p_value": test.pvalue}


def agreement(a, b):
    if not len(a):
        return {"accuracy": None, "kappa": None, "spearman": None, "kendall_tau": None}
    x, y = (np.round(values * 100).astype(int) for values in (a, b))
    steps = range(min(*x, *y), max(*x, *y) + 2)
    weights = {"kappa": None, "linear_kappa": "linear", "quadratic_kappa": "quadratic"}
    return {
        "accuracy": metrics.accuracy_score(x, y),
        "spearman": stats.spearmanr(a, b).statistic,
        "kendall_tau": stats.kendalltau(a, b).statistic,
        **{k: metrics.cohen_kappa_score(x, y, labels=steps, weights=w) for k, w in weights.items()},
    }


for category in ["binary", "ordinal", "continuous"]:
    sizes = [(0, 0), (0, 5), (5, 0), (1, 1), (1, 9), (2, 2), (7, 12), (30, 30), (25, 90), (150, 120)]
    drawn = [(draw(category, n, 0.6), draw(category, m, 0.45)) for n, m in sizes]
    ones, zeros = np.ones(20), np.zeros(20)
    for a, b in [*drawn, (ones, ones), (ones, zeros), (ones, draw(category, 20, 0.2))]:
        case("arms", a, b, arms(category, a, b), category=category)

    drawn = [(draw(category, n, 0.6), draw(category, n, 0.5)) for n in [0, 1, 2, 6, 13, 14, 50, 120]]
    drawn = [(a, np.where(random.random(len(a)) < 0.4, a, b)) for a, b in drawn]
    for a, b in [*drawn, (ones, ones), (ones, zeros), (draw(category, 20, 0.7), ones)]:
        case("paired", a, b, paired(category, a, b), category=category)
        case("agreement", a, b, agreement(a, b))
        if category != "continuous" and len(a) > 13:
            rows = metrics.precision_recall_fscore_support(a, b, zero_division=np.nan)
            classes = [{"precision": p, "recall": r, "support": s} for p, r, _, s in zip(*rows)]
            case("classes", a, b, classes)

for n in [5, 30, 50, 51]:
    a, b = random.random((2, n)).round(6)
    case("paired", a, b, paired("continuous", a, b))
for table in [
    (10, 20, 10, 20),
    (10, 20, 9, 20),
    (3, 500_000, 12, 500_000),
    (990_000, 10**6, 45, 50),
    (400_000, 500_000, 399_000, 500_000),
]:
    case("counts", table[:2], table[2:], counts(*table))
for p in [[0.01], [0.04, 0.01, 0.03], [0.5, 0.5, 0.9, 0.001]]:
    case("holm", p, [], multitest.multipletests(p, method="holm")[1])
for n, sessions in [(12, 0), (60, 0), (60, 9)]:
    scores, rates = draw("continuous", n, 0.6), random.choice([0.05, 0.2, 1.0], n)
    groups = random.integers(sessions, size=n) if sessions else np.arange(n)
    model = sm.WLS(scores, np.ones(n), weights=1 / rates)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
    expected = {"mean": fit.params[0], "variance": fit.bse[0] ** 2}
    case("weighted", scores, rates, expected, clusters=groups if sessions else [])

with open("cases.jsonl", "w") as file:
    file.writelines(json.dumps(each, separators=(",", ":")) + "\n" for each in cases)
