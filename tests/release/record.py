"""Record what the latest release pickles, answers and exposes, for the tests beside this file.

Unpack the release, and run this script from outside the checkout:

    mkdir RELEASE && git archive 5d4022a | tar -x -C RELEASE
    cd RELEASE && PYTHONPATH=. python CHECKOUT/tests/release/record.py

An earlier release's folder is never written again. A question is a Python expression, which `ask`
evaluates. Every folder's questions go through `ask`, so its helpers must keep their meaning.
"""

import hashlib
import importlib
import inspect
import json
import lzma
import pickle
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern
from sklearn.preprocessing import PolynomialFeatures

import posfn
import sparse_pe
from posfn import (
    SolverError,
    SoSDensity,
    SoSIntensity,
    SoSMeanVariance,
    SoSProgram,
    SoSQuantileRegressor,
    SoSRegressor,
)
from sparse_pe import (
    LSPI,
    EpisodeKFold,
    NonNegativeValueEstimator,
    SoSValueEstimator,
    Transitions,
    ValueEstimator,
    domains,
    policy_value,
    selection,
)
from sparse_pe.dictionaries import (
    BestBasis,
    DiffusionWaveletPackets,
    DiffusionWavelets,
    GaussianGrid,
    NeighborGraph,
    ProtoValueFunctions,
    TileCoding,
    graph_from_model,
)
from sparse_pe.linear_model import SparseRegressor, SparseRegressorCV

FOLDER = Path(__file__).resolve().parent / "format_2"
RELEASE, RELEASE_DIGEST = "5d4022a", "8a9bd304aa4fb544"  # the digest is of its source files
MODULES = (
    "posfn",
    "posfn.datasets",
    "posfn.plot",
    "sparse_pe",
    "sparse_pe.dictionaries",
    "sparse_pe.domains",
    "sparse_pe.linear_model",
    "sparse_pe.plot",
    "sparse_pe.selection",
)
EXACT, SOLVED = 1e-7, 1e-4  # tolerances for arithmetic on stored state, and for a new solve


@dataclass
class Case:
    subject: object
    questions: list[str]
    fit: str | None = None  # the expression that fits `it`
    tuned: bool = False  # a later release may tune differently, so a refit may differ
    fitted: bool = True  # False stores the estimator before `fit`
    tolerance: float = EXACT
    check: Callable | None = None  # that the fit has the structure that the case is for


def frame(X):
    return pd.DataFrame(X, columns=["depth", "wind speed"])


def table(columns):
    """Build a frame from arrays, so that the stored inputs need no one version of pandas."""
    rows = pd.DataFrame(columns)
    if "seen" in rows:
        rows["seen"] = rows["seen"].dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    if "month" in rows:
        rows["month"] = rows["month"].dt.to_period("M")
    return rows.astype({"grade": "category"}) if "grade" in rows else rows


def column_table(summary):
    """Return the cells of a summary's table. Its heading is free to change."""
    lines = re.search(r"^column .*?(?=\n\n|\Z)", summary, re.MULTILINE | re.DOTALL)[0]
    return [re.split(r" {2,}", line) for line in lines.splitlines()]


def ask(subject, question, given):
    """Evaluate an expression in `it`, the names of `inputs()` and the helpers above."""
    helpers = {"frame": frame, "table": table, "column_table": column_table}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*never saw")  # the new rows have a new label
        return eval(question, given | helpers | {"it": subject})


def table_inputs(rng, n=72):
    """Return tables whose every column matters, each with new rows that stray beyond it."""

    def split(name, columns):
        return {
            name: {key: values[:n] for key, values in columns.items()},
            f"new_{name}": {key: values[n:] for key, values in columns.items()},
        }

    def wave(x, period):
        return np.sin(2 * np.pi * x / period)

    size, age, hour, days, wait = rng.uniform(size=(5, n + 8)) * [[1], [1], [24], [900], [5]]
    kind, code, flag = (rng.integers(count, size=n + 8) for count in (4, 3, 2))
    age[::7] = np.nan
    level = 1 + 3 * size + kind / 2 + np.where(np.isnan(age), 2, 2 * size * age)
    noise = rng.normal(size=n + 8) * np.where(kind == 1, 0.9, 0.15)
    targets = {
        "mixed_y": level + noise,
        "coded_y": 3 + wave(hour, 24) + (code == 1) + flag + noise / 2,
        "timed_y": 4 + wave(days, 365.25) + wave(days + 1 / 24, 1) + wait / 2 + noise / 2,
    }
    labels = np.array(["ash", "elm", "oak", None])[kind]
    labels[-3], size[-2:], days[-2:] = "yew", (np.nan, 3.0), (-90, 1_200)
    wait = (wait * 86_400).astype("m8[s]")
    dates = np.datetime64("2021-01-01", "s") + (days * 86_400).astype("m8[s]")
    wait[::11] = dates[-4] = "NaT"
    coded = {"hour": hour, "code": code, "flag": flag == 1, "blank": np.full(n + 8, np.nan)}
    dated = {"day": dates.astype("M8[D]"), "month": dates, "grade": 10 * code}
    return {
        **split("mixed", {"size": size, "age": age, "kind": labels}),
        **split("coded", coded),
        **split("timed", {"seen": dates, "wait": wait}),
        **split("dated", dated),
        **{name: y[:n] for name, y in targets.items()},
    }


def repeated_subjects():
    """Return two close rows for each subject, whose own effect only a local term can hold."""
    rng = np.random.default_rng(0)
    X = np.tile(rng.uniform(size=(100, 2)), (2, 1)) + rng.normal(scale=0.002, size=(200, 2))
    y = 6 + 3 * X[:, 0] + np.tile(rng.normal(size=100), 2) + rng.normal(scale=0.2, size=200)
    return {"rough": X, "rough_y": y}


def curve_inputs(rng):
    smooth = rng.uniform(size=(40, 2))
    events = np.r_[rng.uniform(0, 3, size=70), rng.triangular(7, 9, 10, size=50)]
    return {
        "smooth": smooth,
        "smooth_y": 2 + np.sin(4 * smooth[:, 0]) * smooth[:, 1],
        "skewed": np.column_stack([rng.lognormal(sigma=1.5, size=80), rng.beta(2, 3, size=80)]),
        "events": events,
        "event_dates": np.datetime64("2024-03-01", "s") + (events * 86_400).astype("m8[s]"),
    }


def inputs():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(30, 2))
    mean = 1 + 3 * X[:, 0] ** 2 + X[:, 1]
    chain = domains.chain(8)
    points = rng.uniform(size=(40, 2))
    A = rng.normal(size=(20, 6))
    steps = frame(rng.uniform(size=(60, 2))).assign(
        room=rng.choice(["hall", "loft", "yard"], size=60),
        move=rng.choice(["go", "stay"], size=60),
        gain=rng.uniform(size=60),
        visit=np.arange(60) // 10,
    )
    roles = {"reward": "gain", "action": "move", "episode": "visit"}
    return {
        "X": X,
        "y": mean + rng.normal(scale=0.3, size=30),
        "counts": rng.poisson(mean).astype(float),
        "weights": rng.uniform(0.5, 2, size=30),
        "new": np.vstack([rng.uniform(size=(5, 2)), [[-1.0, 3.0]]]),
        "states": np.arange(8),
        "policy": np.array([0, 0, 0, 0, 1, 1, 1, 1]),
        "chain": chain,
        "process": chain.reward_process([0, 0, 0, 0, 1, 1, 1, 1]),
        "log": chain.sample(120, episode_length=20),
        "walk": Transitions(states=points, rewards=points[:, 0], next_states=0.1 + 0.8 * points),
        "problem": selection.LinearProblem.from_regression(
            A, A[:, :3] @ [3.0, -2.0, 1.0] + rng.normal(scale=0.1, size=20)
        ),
        "shares": rng.binomial(10, mean / 5) / 10,
        "labelled": Transitions.from_frame(steps, states="room", **roles),
        "named": Transitions.from_frame(steps, states=["depth", "wind speed"], **roles),
        **table_inputs(rng),
        **curve_inputs(rng),
        **repeated_subjects(),
    }


def attributes(names):
    return [f"it.{name}" for name in names.split()]


def function_questions(f, at="new"):
    calls = [f"{f}{method}({at})" for method in ("", ".gradient", ".features")]
    # A spline's factor is large and diagonal, so it is asked for through a product.
    factor = [f"{f}.features({at})[:2] @ {f}.factor", f"{f}.factor.shape"]
    return [*calls, *factor, f"{f}.offset", f"{f}.landmarks"]


CERTIFICATE = "objective gap converged solver n_iter kind"
SOLVE = attributes("n_iter_ " + " ".join(f"certificate_.{name}" for name in CERTIFICATE.split()))
KERNEL_FIT = [
    *SOLVE,
    *attributes("alpha_ n_features_in_"),
    "getattr(it, 'feature_names_in_', None)",
    "[it.tuning_results_[key] for key in ('alpha', 'loss', 'chosen')]",
    "len(it.tuning_results_['kernel'])",
]
FIXED = {"kernel": RBF(1.0), "alpha": 0.1}
CODED = {"categorical_features": ["code"], "periodic_features": {"hour": 24}}
# The arguments of `fit`, and the rows to ask about. Each column adds about 50 kB to a table kernel.
DATA = {
    "numbers": ("X, y", "new"),
    "weighted": ("X, y, sample_weight=weights", "new"),
    "grouped": ("X[:, :1], y, groups=[row // 3 for row in range(30)]", "new[:, :1]"),
    "frame": ("frame(X), y", "frame(new)"),
    "named": ("frame(X)[['depth']], y", "frame(new)[['depth']]"),
    "column": ("X[:, :1], y", "new[:, :1]"),
    "rates": ("X[:, :1], counts / weights, sample_weight=weights", "new[:, :1]"),
    "zeros": ("X[:, :1], (y - 2).clip(0)", "new[:, :1]"),
    "shares": ("X, shares, sample_weight=[10] * 30", "new"),
    "doses": ("X[:, :1], shares, sample_weight=[10] * 30", "new[:, :1]"),
    "smooth": ("smooth, smooth_y", "[*new, [float('nan'), 0.5]]"),
    "rough": ("rough, rough_y", "[*new, *(rough[:3] + 0.001)]"),
    "mixed": ("table(mixed), mixed_y", "table(new_mixed)"),
    "sizes": ("table(mixed).iloc[:, ::2], mixed_y", "table(new_mixed).iloc[:, ::2]"),
    "coded": ("table(coded), coded_y", "table(new_coded)"),
    "timed": ("table(timed), timed_y", "table(new_timed)"),
    "dated": ("table(dated).iloc[:, 1:], timed_y", "table(new_dated).iloc[:, 1:]"),
    "days": ("table(dated)[['day']], timed_y", "table(new_dated)[['day']].dropna()"),
}


def has_kernel(text):
    return lambda it: text in repr(it.kernel_)


def has_axes(*sources):
    """Tell what a spline's axes read, which no public name does. It runs on the release alone."""

    def check(it):
        function = it.functions_[0] if hasattr(it, "functions_") else it.function_
        return tuple(type(source).__name__ for source in function._features.sources) == sources

    return check


def table_cases(kind, variants, questions):
    """Yield a case for each variant: its data, its options and perhaps a check."""
    for name, (data, options, *check) in variants.items():
        arguments, at = DATA[data]
        asked = [f"it.predict({at})", f"it.score({arguments.partition(', groups')[0]})"]
        asked += [*questions(at), *KERNEL_FIT]
        if data != "days" and (kind, data) != (SoSMeanVariance, "mixed"):  # these take only codes
            asked.append(f"it.kernel_({at})")
        # Only a given kernel and alpha, with no shape, pose a problem that is fixed for good.
        is_fixed = isinstance(options.get("kernel"), RBF | Matern | DotProduct)
        tuned = not is_fixed or "alpha" not in options or "monotonic_cst" in options
        case = Case(kind(**options), asked, f"it.fit({arguments})", tuned)
        case.check = check[0] if check else None
        yield name, case
    shape = ["it.predict(new).shape"]
    yield "unfitted", Case(kind(), shape, "it.fit(X, y)", fitted=False)


def shared_questions(at):
    intervals = [f"it.predict_interval({at})", f"it.predict_interval({at}, coverage=0.7)"]
    return [*intervals, "column_table(it.summary())"]


def regressors(given):
    def questions(at):
        return [
            f"it.predict({at}, return_std=True)",
            *shared_questions(at),
            *function_questions("it.function_", at),
            *attributes("dual_coef_ delta_"),
        ]

    learned = ask(SoSRegressor(), "it.fit(frame(X)[['depth']], y)", given)
    broad, local = has_kernel("local=False"), has_kernel("local=True")
    column, index = has_axes("PlainColumn"), has_axes("Index")
    both = has_axes("PlainColumn", "Index")
    variants = {
        "fixed": ("numbers", FIXED),
        "fixed_frame": ("frame", FIXED | {"penalty": "trace"}),
        "fixed_huber": ("numbers", FIXED | {"loss": "huber", "delta": 0.3}),
        "fixed_poisson": ("rates", FIXED | {"loss": "poisson"}),
        "diagonal": ("numbers", FIXED | {"cone": "diagonal"}),
        "symmetrized": ("numbers", FIXED | {"cone": "symmetrized", "kernel": RBF(0.1)}),
        "scs": ("numbers", FIXED | {"solver": "scs", "kernel": DotProduct()}),
        "fixed_floor": (
            "numbers",
            FIXED | {"lower_bound": 1.5, "trace_penalty": 0.1, "match_total": True},
        ),
        "no_intercept": ("numbers", FIXED | {"fit_intercept": False, "kernel": Matern([1.0, 2.0])}),
        "rbf": ("numbers", {"kernel": "rbf", "cv": 3, "random_state": np.random.RandomState(0)}),
        "matern": ("weighted", {"kernel": "matern"}),
        "given_alpha": ("numbers", {"alpha": 0.1}, has_kernel("length_scale")),
        "given_alpha_dates": (
            "days",
            {"alpha": 0.1, "n_components": 12},
            has_kernel("length_scale"),
        ),
        "given_size": ("numbers", {"n_components": 6}, has_kernel("length_scale")),
        "stationary_rival": ("smooth", {}, has_kernel("length_scale")),
        "broad": ("mixed", {}, broad),
        "local": ("rough", {}, local),
        "coded": ("coded", CODED),
        "timed": ("timed", {}),
        "dated": ("dated", {"n_components": 8, "fit_intercept": False}),
        "groups": ("grouped", {"penalty": "frobenius"}, broad),
        "reused_kernel": ("named", {"kernel": learned.kernel_, "alpha": learned.alpha_}, broad),
        "huber": ("column", {"loss": "huber"}, broad),
        "absolute": ("column", {"loss": "absolute"}, broad),
        "poisson": ("rates", {"loss": "poisson"}, broad),
        "callable": ("column", {"loss": cp.kl_div}, broad),
        "match_total": ("column", {"match_total": True, "lower_bound": 1.5}, broad),
        "binomial": ("shares", {"loss": "binomial"}, index),
        "binomial_column": ("doses", {"loss": "binomial", "monotonic_cst": [1]}, column),
        "monotone_column": ("column", {"monotonic_cst": [1], "lower_bound": -1.0}, column),
        "monotone_all": ("numbers", {"monotonic_cst": [1, 1]}, index),
        "monotone_free": ("mixed", {"monotonic_cst": {"size": 1, "age": -1}}, index),
        "monotone_local": ("rough", {"monotonic_cst": [1, 0]}, lambda it: index(it) and local(it)),
        "monotone_rbf": ("numbers", {"monotonic_cst": [1, 0], "kernel": RBF(1.0)}, index),
        "concave_column": ("column", {"curvature_cst": [-1], "monotonic_cst": [1]}, column),
        "convex": ("numbers", {"curvature_cst": [1, 0], "monotonic_cst": [0, 1]}, both),
        "ceiling": ("column", {"upper_bound": 4.0, "loss": "huber"}, column),
    }
    yield from table_cases(SoSRegressor, variants, questions)


def quantile_regressors(given):
    def questions(at):
        return [
            *shared_questions(at),
            *function_questions("it.functions_[-1]", at),
            f"[f({at}) for f in it.functions_]",
            "it.quantiles_",
        ]

    pair = {"quantiles": (0.1, 0.9)}
    variants = {
        "fixed": ("frame", FIXED),
        "floor": ("weighted", FIXED | pair | {"lower_bound": 1.5, "fit_intercept": False}),
        "rbf": ("numbers", {"kernel": "rbf", "n_components": 8}),
        "broad": ("mixed", {}, has_kernel("local=False")),
        "local": ("rough", pair, has_kernel("local=True")),
        "zeros": ("zeros", pair),
        "monotone_column": ("column", {"monotonic_cst": [1]}, has_axes("PlainColumn")),
        "noise_axis": (
            "sizes",
            pair | {"monotonic_cst": {"size": 1}},
            has_axes("Index", "Effects"),
        ),
        "ceiling": ("numbers", pair | {"upper_bound": 4.0, "monotonic_cst": [1, 1]}),
    }
    yield from table_cases(SoSQuantileRegressor, variants, questions)


def mean_variances(given):
    def questions(at):
        return [f"it.predict({at}, return_std=True)"]

    variants = {
        "given_alpha": ("column", {"alpha": 1.0}),
        "mixed": ("mixed", {}),
        "coded": ("coded", CODED),
        "local": ("rough", {}, lambda it: it._fitted.mean_features.kernel.terms.local),
    }
    yield from table_cases(SoSMeanVariance, variants, questions)


def is_warped(it):
    return any(warp.width for member in it._mixture.members for warp in member.warping.warps)


def densities(given):
    questions = [
        "it.score_samples(new)",
        "it.score(X)",
        "it.probability([(0.2, 0.7), (None, 0.5)])",
        "it.marginal(1).score_samples(new[:, 1:])",
        "it.marginal(0).quantile([0.1, 0.5, 0.9])",
        "it.conditional({0: 0.4}).score_samples(new[:, 1:])",
        "it.sample(4, random_state=0)",
        *attributes("support_ kernel_(new) kernel_.k2.length_scale"),
        *KERNEL_FIT,
    ]
    given_kernel = [question for question in questions if "k2" not in question]
    fit, half_open = "it.fit(X)", [(0, None), (0, 1)]
    yield "fixed", Case(SoSDensity(**FIXED), given_kernel, fit)
    yield "box", Case(SoSDensity([(0, 1), (0, 1)], **FIXED), given_kernel, fit)
    yield "auto", Case(SoSDensity(), questions, fit, tuned=True)
    yield "rbf", Case(SoSDensity(half_open, kernel="rbf"), questions, fit, tuned=True)
    yield "given_alpha", Case(SoSDensity(alpha=0.1), questions, fit, tuned=True)
    skewed, warped = "it.fit(skewed)", SoSDensity(half_open, n_components=20)
    yield "warped", Case(warped, questions, skewed, tuned=True, check=is_warped)
    joint = ask(clone(warped), skewed, given)
    reused = clone(warped).set_params(kernel=joint.kernel_, alpha=joint.alpha_)
    yield "reused_kernel", Case(reused, questions, skewed, tuned=True)
    of_part = attributes("score_samples(new[:,:1]) quantile(0.3) support_ kernel_(new[:,:1])")
    yield "marginal", Case(joint.marginal(0), of_part)
    yield "conditional", Case(joint.conditional({1: 0.4}), of_part)
    named = attributes("score_samples(frame(new)) feature_names_in_")
    named.append("it.marginal('wind speed').feature_names_in_")
    yield "frame", Case(SoSDensity(**FIXED), named, "it.fit(frame(X))")
    yield "unfitted", Case(SoSDensity(**FIXED), questions[:1], fit, fitted=False, tolerance=SOLVED)


def has_dead_zone(it):
    return all(hasattr(member.squares, "mask") for member in it._mixture.members)


def intensities(given):
    shared = ["it.expected_count()", "it.support_", *KERNEL_FIT]
    sample, line = "it.sample(random_state=0)", [(0, 10)]
    on_line = ["it.predict([tick / 4 for tick in range(-1, 42)])", "it.score(events)", sample]
    on_line += ["it.expected_count([(2, 8)])", *shared]
    fit = "it.fit(events)"
    yield "dead_zone", Case(SoSIntensity(line), on_line, fit, tuned=True, check=has_dead_zone)
    yield "fixed", Case(SoSIntensity(line, **FIXED), on_line, fit)
    on_dates = [
        "it.predict(table({'seen': event_dates[::9]}))",
        "it.expected_count([('2024-03-02', '2024-03-09')])",
        f"({sample} - event_dates[0]).astype('m8[ms]').astype(float) / 864e5",
        *shared,
    ]
    dated, fit = (
        SoSIntensity([("2024-03-01", "2024-03-12")]),
        "it.fit(table({'seen': event_dates}))",
    )
    yield "dates", Case(dated, on_dates, fit, tuned=True, check=has_dead_zone)
    on_plane = ["it.predict(new)", "it.expected_count([(0.2, 0.7), (None, 0.5)])", sample, *shared]
    fit = "it.fit(X, sample_weight=weights)"
    yield "plane", Case(SoSIntensity([(0, 1), (0, 1)]), on_plane, fit, tuned=True)
    unfitted = SoSIntensity(line, **FIXED)
    yield "unfitted", Case(unfitted, on_line[:1], "it.fit(events)", fitted=False, tolerance=1e-3)


def value_estimators(given):
    graph = graph_from_model(given["chain"])
    atoms, neighbours = ProtoValueFunctions(graph, 5), NeighborGraph(given["walk"].states, 5)
    shared = [*SOLVE, "it.support_"]
    discrete = ["it.predict(states)", "it.score(log)", *shared]
    continuous = ["it.predict(new)", *shared]
    on_process, on_log, on_walk = "it.fit(process)", "it.fit(log)", "it.fit(walk)"
    on_chain = "it.fit(chain, policy=policy)"

    def cases(kind, stored, variants):
        for name, (dictionary, fit, options) in variants.items():
            questions = (continuous if fit == on_walk else discrete) + attributes(stored)
            estimator = kind(dictionary, discount=0.5, **options)
            tuned = options.get("alpha") == "auto"
            yield f"{kind.__name__}-{name}", Case(estimator, questions, fit, tuned=tuned)
        unfitted = kind(atoms, discount=0.5)
        case = Case(unfitted, discrete[:1], on_process, fitted=False, tolerance=1e-3)
        yield f"{kind.__name__}-unfitted", case

    yield from cases(
        ValueEstimator,
        "coef_ intercept_ l1_ stop_reason_ history_[-1].coef history_[-1].bellman_error",
        {
            "graph": (atoms, on_process, {"selector": selection.OMP(3)}),
            "matrix": (np.eye(8), on_log, {"criterion": "br", "smoothing": 0.1, "graph": graph}),
            "sparse": (sparse.eye_array(8, format="csr"), on_log, {"ridge": 0.1}),
            "wavelets": (DiffusionWavelets(graph, n_levels=2, orthonormal=True), on_process, {}),
            "actions": (atoms, on_chain, {"action_values": True}),
            "transformer": (PolynomialFeatures(2), on_walk, {"selector": selection.Lasso(0.01)}),
            "neighbours": (ProtoValueFunctions(neighbours, 5), on_walk, {}),
            "intercept": (
                GaussianGrid([2, 3]),
                on_walk,
                {"selector": selection.OMP(3), "fit_intercept": True, "standardize": True},
            ),
            "traces": (atoms, on_log, {"trace_decay": 0.5}),
            "off_policy": (atoms, "it.fit(log, policy=policy)", {"action_values": True}),
        },
    )
    yield from cases(
        SoSValueEstimator,
        "factor_ alpha_",
        {
            "graph": (atoms, on_process, {"alpha": 0.01, "selector": selection.OMP(3)}),
            "tuned": (atoms, on_log, {"alpha": "auto", "criterion": "br"}),
            "kernel": (RBF(1.0), on_walk, {"alpha": 0.1, "criterion": "br", "lower_bound": -1.0}),
            "kernel_on_integers": (RBF(2.0), on_process, {"alpha": 0.1}),
            "diagonal": (RBF(1.0), on_process, {"alpha": 0.1, "cone": "diagonal"}),
            "actions": (atoms, on_chain, {"alpha": 0.1, "action_values": True}),
        },
    )
    yield from cases(
        NonNegativeValueEstimator,
        "coef_ n_states_",
        {
            "graph": (atoms, on_process, {"l1": 0.001}),
            "floor": (atoms, on_log, {"criterion": "br", "lower_bound": 0.1}),
            "actions": (atoms, on_chain, {"action_values": True}),
        },
    )
    questions = ["it.estimator_.predict(states)", "it.predict(states)"]
    questions += attributes("n_iter_ stop_reason_ iteration_")
    linear = ValueEstimator(atoms, discount=0.5)
    squares = SoSValueEstimator(atoms, discount=0.5, criterion="br", alpha=0.1)
    yield "LSPI-linear", Case(LSPI(linear), questions, on_log)
    yield "LSPI-squares", Case(LSPI(squares), questions, "it.fit(chain)")
    on_labels = ["it.predict(['yard', 'hall'])", "it.score(labelled)"]
    tabular = LSPI(ValueEstimator(np.eye(3), discount=0.5))
    yield "LSPI-labels", Case(tabular, on_labels, "it.fit(labelled)")
    on_names = ["it.predict(frame(new))", "it.feature_names_in_"]
    named = ValueEstimator(GaussianGrid([2]), discount=0.5)
    yield "ValueEstimator-frame", Case(named, on_names, "it.fit(named)")
    yield "LSPI-unfitted", Case(LSPI(linear), questions[:1], on_log, fitted=False, tolerance=SOLVED)


def dictionaries(given):
    graph, neighbours = graph_from_model(given["chain"]), NeighborGraph(given["X"], 5)
    for kind, options, stored in (
        (ProtoValueFunctions, {"n_components": 4}, "atoms_ eigenvalues_"),
        (DiffusionWavelets, {"n_levels": 2}, "atoms_ levels_ scaling_functions_ wavelets_"),
        (DiffusionWaveletPackets, {"n_levels": 2, "n_splits": 1}, "atoms_ levels_"),
    ):
        for name, on, at in (("graph", graph, "states"), ("neighbours", neighbours, "new")):
            questions = [f"it.transform({at})", "it.get_feature_names_out()", *attributes(stored)]
            # Atoms are fixed only up to their signs, so a refit may differ.
            case = Case(kind(on, **options), questions, "it.fit()", tuned=True)
            yield f"{kind.__name__}-{name}", case
        shape = ["it.transform(states).shape[0]"]
        unfitted = Case(kind(graph, **options), shape, "it.fit()", fitted=False)
        yield f"{kind.__name__}-unfitted", unfitted
    for dictionary, fit, at, stored in (
        (
            BestBasis(DiffusionWaveletPackets(graph, n_levels=2), np.cos(np.arange(8))),
            "it.fit()",
            "states",
            "atoms_ coef_ levels_ cost_",
        ),
        (GaussianGrid([1, 3]), "it.fit(X)", "new", "bounds_ n_atoms_ centers_ grids_"),
        (TileCoding(2, n_tilings=2), "it.fit(X)", "new", "bounds_ n_atoms_"),
    ):
        name, questions = type(dictionary).__name__, [f"it.transform({at})", *attributes(stored)]
        yield f"{name}-fitted", Case(dictionary, questions, fit, tuned=at == "states")
        shape = [f"it.transform({at}).shape"]
        yield f"{name}-unfitted", Case(clone(dictionary), shape, fit, fitted=False)
    yield "NeighborGraph", Case(neighbours, attributes("nearest(new) vertices weights"))


def selectors(given):
    problem = given["problem"]
    for selector in (
        selection.MP(3),
        selection.OMP(3),
        selection.ORMP(3),
        selection.LARS(3),
        selection.Lasso(1.0),
        selection.DantzigLSTD(1.0),
        selection.ProjectedResidualLasso(1.0),
    ):
        yield type(selector).__name__, Case(selector, ["it.solve(problem).coef"], tolerance=SOLVED)
    questions = attributes("b n_atoms column_norms is_least_squares matrix() correlation(it.b)")
    square = problem.matrix() + np.eye(6, k=1)
    yield "LinearProblem-factors", Case(problem, questions)
    yield "LinearProblem-matrix", Case(selection.LinearProblem(square, problem.b), questions)
    stored = attributes("coef support stop_reason l1 certificate.gap")
    yield "Selection", Case(selection.Lasso(1.0).solve(problem), stored)
    path = selection.Lasso().path(problem)
    yield "SolutionPath", Case(path, attributes("at(1.0) l1s coefs kind stop_reason"))
    stored = attributes("ok max_error first_bad_breakpoint n_solves n_failed_solves tol method")
    yield "PathReport", Case(selection.validate_path(problem, path, max_solves=3), stored)


def sparse_regressors(given):
    questions = attributes("predict(frame(new)) coef_ intercept_ support_ stop_reason_")
    fit, lasso = "it.fit(frame(X), y)", selection.Lasso(1.0)
    for regressor in (SparseRegressor(lasso, standardize=True), SparseRegressorCV(selection.OMP())):
        name = type(regressor).__name__
        yield f"{name}-fitted", Case(regressor, questions, fit)
        yield f"{name}-unfitted", Case(clone(regressor), questions, fit, fitted=False)


def models_and_results(given):
    X, y = given["X"], given["y"]
    regressor = SoSRegressor(**FIXED).fit(X, y)
    yield "SoSFunction-fixed", Case(regressor.function_, function_questions("it"))
    mixed, at = table(given["mixed"]), "table(new_mixed)"
    learned = SoSRegressor(n_components=6).fit(mixed[:40], given["mixed_y"][:40])
    yield "SoSFunction-table", Case(learned.function_, function_questions("it", at))
    yield "Certificate", Case(regressor.certificate_, attributes(CERTIFICATE))
    yield "SolverError", Case(SolverError("No answer."), ["str(it)"])
    for name, program, points in (
        ("full", SoSProgram(RBF(0.5), X[:6]), "new"),
        ("diagonal", SoSProgram(RBF(0.5), X[:6], "diagonal"), "new"),
        ("table", SoSProgram(learned.kernel_, mixed[:6]), at),
    ):
        program.solve(program.objective(y[:6], alpha=0.1))
        stored = f"function()({points}) values_at({points}).value gradient_at({points}).value"
        yield f"SoSProgram-{name}", Case(program, attributes(stored + " certificate_.gap"))
    unsolved = SoSProgram(RBF(0.5), X[:6])
    solve = ["it.solve(it.objective(y[:6], alpha=0.1))(new)"]
    yield "SoSProgram-unsolved", Case(unsolved, solve, tolerance=1e-3)

    stored = "P R termination n_states sample(5).next_states "
    of_process = attributes(stored + "weights value(0.9) stationary_distribution()")
    yield "MarkovRewardProcess", Case(given["process"], of_process)
    of_mdp = attributes(stored + "n_actions action_values([0]*it.n_states,0.9)")
    yield "TabularMDP", Case(given["chain"], of_mdp)
    image = "it.to_image(range(it.n_states))"
    yield "GridWorld", Case(domains.four_rooms(2), [*of_mdp, image])
    stored = "states rewards next_states actions next_actions terminated truncated weights episodes"
    of_log = [*attributes(stored + " second_next_states returns(0.9) shape"), "it[:3].states"]
    yield "Transitions-discrete", Case(given["chain"].sample(9, second_next_states=True), of_log)
    yield "Transitions-continuous", Case(given["walk"], of_log)
    yield "Transitions-labels", Case(given["labelled"], [*of_log, "it.action_labels"])
    value = policy_value(ValueEstimator(np.eye(8), discount=0.5), given["log"], given["policy"])
    yield "PolicyValue", Case(value, attributes("value low high standard_error n_episodes"))
    yield "EpisodeKFold", Case(EpisodeKFold(3), ["list(it.split(log))", "it.get_n_splits()"])
    estimator = ValueEstimator(np.eye(8), discount=0.5).fit(given["process"])
    yield "Iteration", Case(estimator.history_[-1], attributes("coef bellman_error"))


def all_cases(given):
    for group in (regressors, quantile_regressors, mean_variances, densities, intensities):
        yield from ((f"{type(case.subject).__name__}-{name}", case) for name, case in group(given))
    for group in (value_estimators, dictionaries, selectors, sparse_regressors, models_and_results):
        yield from group(given)


def dump(value, path):
    content = pickle.dumps(value, protocol=5)
    for unwanted in ("pandas", "__main__", sys.prefix, str(Path(posfn.__file__).parents[1])):
        assert unwanted.encode() not in content, f"{path.name} holds {unwanted}"
    path.write_bytes(lzma.compress(content) if path.suffix == ".xz" else content)


def documented_attributes(kind):
    """Return the names in the Attributes section of a class's docstring."""
    section = re.search(r"^Attributes\n-+\n(.*?)(\n\n\S|\Z)", inspect.getdoc(kind), re.M | re.S)
    entries = re.findall(r"^\w[\w, ]*", section[1] if section else "", re.M)
    return re.findall(r"\w+", " ".join(entries))


def record_pickles():
    given, records, seen = inputs(), {}, {}
    (FOLDER / "pickles").mkdir(parents=True, exist_ok=True)
    for name, case in all_cases(given):
        subject, kind = case.subject, type(case.subject)
        if case.fit and case.fitted:
            ask(subject, case.fit, given)
        assert not case.check or case.check(subject), f"{name} lacks the structure that it is for"
        dump(subject, FOLDER / "pickles" / f"{name}.pickle.xz")
        # Some are there only after some fits, such as the names of the columns.
        present = [key for key in documented_attributes(kind) if hasattr(subject, key)]
        seen.setdefault(kind, set()).update(present)
        if not case.fitted:
            ask(subject, case.fit, given)
        records[name] = {
            "answers": {question: ask(subject, question, given) for question in case.questions},
            "attributes": present,
            **{key: getattr(case, key) for key in ("fit", "tuned", "fitted", "tolerance")},
        }
    for kind, present in seen.items():
        assert present == set(documented_attributes(kind)), f"no {kind} has some attribute"
    dump(inputs(), FOLDER / "inputs.pickle")
    dump(records, FOLDER / "answers.pickle")


def signature_of(function):
    """Return the signature's text, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def record_signatures():
    """Map each public name to its signature, or to None if only its presence is ours to keep."""
    pins = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, key = getattr(module, name), f"{module.__name__}:{name}"
            pins[key] = None if value is SolverError else signature_of(value)
            if not inspect.isclass(value):
                continue
            for member in dir(value):
                owner = next(base for base in value.__mro__ if member in vars(base))
                ours = owner.__module__.startswith(("posfn", "sparse_pe"))
                if member in ("score", "fit_transform") or (ours and member[0] != "_"):
                    found = getattr(value, member)
                    written = ours and callable(found) and not member.endswith("_request")
                    pins[f"{key}.{member}"] = signature_of(found) if written else None
    (FOLDER / "signatures.json").write_text(json.dumps(pins, indent=2) + "\n")


def record_manual(release):
    (FOLDER / "manual").mkdir(exist_ok=True)
    for page in (release / "README.md", *release.glob("docs/*.md")):
        text = page.read_text(encoding="utf-8")
        if blocks := re.findall(r"^```python\n.*?^```\n", text, re.MULTILINE | re.DOTALL):
            (FOLDER / "manual" / page.name).write_text("\n".join(blocks), encoding="utf-8")


def main():
    roots = [Path(package.__file__).resolve().parent for package in (posfn, sparse_pe)]
    sources = b"".join(path.read_bytes() for root in roots for path in sorted(root.rglob("*.py")))
    if hashlib.sha256(sources).hexdigest()[:16] != RELEASE_DIGEST:
        sys.exit(f"The packages at {roots[0]} and {roots[1]} are not release {RELEASE}.")
    warnings.simplefilter("error")  # as in the tests
    record_pickles()
    record_signatures()
    record_manual(roots[0].parent)


if __name__ == "__main__":
    main()
