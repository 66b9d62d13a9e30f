"""The paper's examples, and exact values on Gymnasium's tabular models."""

import csv
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from sparse_pe import MarkovRewardProcess, TabularMDP, ValueEstimator, domains
from sparse_pe.dictionaries import ProtoValueFunctions, graph_from_model
from sparse_pe.selection import (
    LARS,
    OMP,
    ORMP,
    DantzigLSTD,
    Lasso,
    ProjectedResidualLasso,
    validate_path,
)

STATES = np.arange(50)
CHAIN = domains.chain().reward_process(domains.chain_policy())
GRAPH = graph_from_model(CHAIN)
ATOMS = ProtoValueFunctions(GRAPH).fit_transform(STATES[:, None])
P = sparse.csr_array(CHAIN.P).toarray()
VALUES = np.linalg.solve(np.eye(50) - 0.9 * P, CHAIN.R)
TABLE = Path(__file__).with_name("chain50_pvf_errors.csv").read_text().splitlines()


def fit(atoms=ATOMS, **options):
    return ValueEstimator(atoms, discount=0.9, graph=GRAPH, **options).fit(CHAIN)


@pytest.mark.parametrize("row", list(csv.DictReader(TABLE)), ids=TABLE[1:])
def test_reference_errors(row):
    k = int(row["n_features"])
    selector = {
        "omp": OMP(k, normalize=False),
        "ormp": ORMP(k),
        "lars": LARS(k),
        "lasso": Lasso(n_nonzero_coefs=k),
        "smoothest": None,
    }[row["selector"]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The indirect scheme", ConvergenceWarning)
        estimator = fit(
            ATOMS[:, :k] if selector is None else ATOMS,
            selector=selector,
            scheme="indirect" if row["scheme"] == "indirect" else "direct",
            criterion=row["criterion"],
            xi=float(row["xi"] or 0.5),
            refit=row["refit"] == "1",
            smoothing=float(row["smoothing"]),
        )
    error = np.linalg.norm(estimator.predict(STATES) - VALUES) / np.linalg.norm(VALUES)
    assert error == pytest.approx(float(row["relative_error"]), abs=1e-4)


@pytest.mark.parametrize("hybrid", ["h1", "h2"])
@pytest.mark.parametrize(("xi", "end"), [(0, "fp"), (1, "br")])
def test_hybrids_end_at_fp_and_br(hybrid, xi, end):
    expected = fit(ATOMS[:, :12], criterion=end).coef_
    assert_allclose(fit(ATOMS[:, :12], criterion=hybrid, xi=xi).coef_, expected, atol=1e-9)


def test_direct_scheme_follows_the_neumann_series():
    n, last = 10, np.eye(10)[-1]
    process = MarkovRewardProcess(np.eye(n, k=1), last, termination=last)
    atoms = np.column_stack([np.eye(n), np.full(n, n**-0.5)])
    for k in (1, 4, n):
        direct = ValueEstimator(atoms, discount=1, selector=OMP(k)).fit(process)
        assert sorted(direct.support_) == list(range(n - k, n))
        assert_allclose(direct.predict(np.arange(n)), np.arange(n) >= n - k, atol=1e-12)
    indirect = ValueEstimator(atoms, discount=1, selector=OMP(4), scheme="indirect").fit(process)
    assert list(indirect.support_) == [n]
    assert indirect.stop_reason_ == "converged"
    assert_allclose(indirect.predict(np.arange(n)), 1)


@pytest.mark.parametrize("solver", ["scs", "clarabel"])
@pytest.mark.parametrize(("criterion", "smoothing"), [("fp", 0), ("br", 0.1), ("h1", 0), ("h2", 0)])
def test_convex_programs_agree_with_the_homotopy(solver, criterion, smoothing):
    options = {"atoms": ATOMS[:, :20], "criterion": criterion, "smoothing": smoothing}
    expected = fit(selector=Lasso(0.01), **options).coef_
    assert expected.any()
    assert_allclose(fit(selector=Lasso(0.01, solver=solver), **options).coef_, expected, atol=1e-5)


@pytest.mark.parametrize("program", [DantzigLSTD, ProjectedResidualLasso])
def test_other_programs_end_at_lstd(program):
    expected = fit(ATOMS[:, :12]).coef_
    assert_allclose(fit(ATOMS[:, :12], selector=program(0.0)).coef_, expected, atol=1e-4)


@pytest.mark.parametrize("criterion", ["fp", "br"])
def test_path_of_build_problem_validates(criterion):
    estimator = ValueEstimator(ATOMS, discount=0.9, criterion=criterion)
    problem = estimator.build_problem(CHAIN)
    assert validate_path(problem, Lasso(n_nonzero_coefs=6).path(problem)).ok
    assert not hasattr(estimator, "dictionary_")


def test_indirect_cycle_is_reported():
    with pytest.warns(ConvergenceWarning, match="cycle"):
        last, best = (
            fit(selector=OMP(8), scheme="indirect", criterion="br", max_iter=30, keep=keep)
            for keep in ("last", "best")
        )
    assert last.stop_reason_ == "cycle"
    assert not last.certificate_.converged
    assert_allclose(last.coef_, last.history_[-1].coef)
    errors = [
        np.linalg.norm(CHAIN.R + (0.9 * P - np.eye(50)) @ ATOMS @ each.coef)
        for each in best.history_
    ]
    assert_allclose([each.bellman_error for each in best.history_], errors)
    assert_allclose(best.coef_, best.history_[np.argmin(errors)].coef)


@pytest.mark.parametrize("name", ["FrozenLake8x8", "CliffWalking", "Taxi"])
def test_toy_text_values_match_a_linear_solve(name):
    gymnasium = pytest.importorskip("gymnasium")
    env = gymnasium.make(max(key for key in gymnasium.registry if key.startswith(f"{name}-v")))
    n, n_actions = env.observation_space.n, env.action_space.n
    policy = np.random.default_rng(0).dirichlet(np.ones(n_actions), n)
    system, rewards = np.eye(n), np.zeros(n)
    for state, action in np.ndindex(n, n_actions):
        for chance, following, reward, ended in env.unwrapped.P[state][action]:
            rewards[state] += policy[state, action] * chance * reward
            system[state, following] -= 0.95 * policy[state, action] * chance * (not ended)
    estimator = ValueEstimator(sparse.eye_array(n), discount=0.95)
    estimator.fit(TabularMDP.from_gymnasium(env), policy=policy)
    expected = np.linalg.solve(system, rewards)
    assert_allclose(estimator.predict(np.arange(n)), expected, rtol=0, atol=1e-8)
