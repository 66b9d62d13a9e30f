"""LSTD(lambda), free intercepts and standardised atoms, against their equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from posfn import SolverError
from posfn._base import limits
from sparse_pe import LSPI, MarkovRewardProcess, TabularMDP, Transitions, ValueEstimator, domains
from sparse_pe.selection import LARS, MP, OMP, ORMP, DantzigLSTD, Lasso, ProjectedResidualLasso

RNG = np.random.default_rng(0)
MDP = TabularMDP(
    0.85 * RNG.dirichlet(np.ones(8), (2, 8)), RNG.normal(5, 1, (8, 2)), np.full((8, 2), 0.15)
)
ATOMS = RNG.normal(size=(8, 4))
LOGGING, TARGET = RNG.dirichlet([4, 4], (2, 8))
LOG = MDP.sample(300, LOGGING, episode_length=7)
PROCESS = MDP.reward_process(TARGET, RNG.uniform(1, 2, 8))
SELECTORS = [MP(3), OMP(2), LARS(2), Lasso(0.5), DantzigLSTD(0.5), ProjectedResidualLasso(0.5)]
forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
# These atoms are random, so their values are often out of range.
pytestmark = pytest.mark.filterwarnings("ignore:The fitted values")


def literal(log, atoms, decay, *, policy=None, action_values=False):
    """Return LSTD(lambda)'s A and b at a discount of 0.9, a step at a time."""
    A = b = trace = 0
    for t in range(len(log)):
        state, action, after = log.states[t], log.actions[t], log.next_states[t]
        ratio = 1 if policy is None else policy[state, action] / LOGGING[state, action]
        now, onward, weight = atoms[state], atoms[after], ratio
        if action_values:
            chances = np.eye(2)[log.next_actions[t]] if policy is None else policy[after]
            now, onward, weight = np.kron(np.eye(2)[action], now), np.kron(chances, onward), 1
        goes_on = t > 0 and log.episodes[t] == log.episodes[t - 1]
        trace = 0.9 * decay * ratio * trace * goes_on + weight * now
        A = A + np.outer(trace, now - 0.9 * onward * (not log.terminated[t]))
        b = b + trace * log.rewards[t]
    return A, b


@forms
@pytest.mark.parametrize("action_values", [False, True])
@pytest.mark.parametrize("policy", [None, TARGET], ids=["on", "off"])
@pytest.mark.parametrize("decay", [0, 0.7])
def test_traces_follow_their_recursion(form, action_values, policy, decay):
    estimator = ValueEstimator(
        form(ATOMS), discount=0.9, trace_decay=decay, action_values=action_values, ridge=0
    )
    expected = np.linalg.solve(
        *literal(LOG, ATOMS, decay, policy=policy, action_values=action_values)
    )
    assert_allclose(estimator.fit(LOG, policy=policy).coef_.ravel(), expected)


def test_lstd_1_is_monte_carlo_regression():
    log = MDP.sample(400, episode_length=None)
    log = log[log.episodes < log.episodes.max()]
    log.weights = np.random.default_rng(1).uniform(0.5, 2, len(log))
    returns = np.zeros(len(log) + 1)
    for t in reversed(range(len(log))):
        returns[t] = log.rewards[t] + 0.9 * returns[t + 1] * (not log.terminated[t])
    root = np.sqrt(log.weights)
    expected = np.linalg.lstsq(root[:, None] * ATOMS[log.states], root * returns[:-1])[0]
    age = np.arange(len(log)) - np.searchsorted(log.episodes, log.episodes)
    for data in (log, log[np.argsort(age, kind="stable")]):
        assert_allclose(
            ValueEstimator(ATOMS, discount=0.9, trace_decay=1, ridge=0).fit(data).coef_, expected
        )


def test_traces_on_a_model():
    Z = np.linalg.solve(np.eye(8) - 0.9 * 0.6 * PROCESS.P.T, PROCESS.weights[:, None] * ATOMS)
    expected = np.linalg.solve(Z.T @ (ATOMS - 0.9 * PROCESS.P @ ATOMS), Z.T @ PROCESS.R)
    estimator = ValueEstimator(ATOMS, discount=0.9, trace_decay=0.6)
    assert_allclose(estimator.fit(PROCESS).coef_, expected)
    estimator.set_params(scheme="indirect", refit=False, max_iter=200)
    assert_allclose(estimator.fit(PROCESS).coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("decay", [0, 0.5, 1])
def test_boyans_chain(decay):
    chain = domains.boyan_chain()
    estimator = ValueEstimator(domains.boyan_features(), discount=1, trace_decay=decay)
    assert_allclose(estimator.fit(chain).coef_, [-24, -16, -8, 0], atol=1e-10)
    assert_allclose(estimator.fit(chain.sample(5000, start=12)).coef_, [-24, -16, -8, 0], atol=0.3)


@pytest.mark.parametrize("selector", [OMP(), Lasso(), Lasso(1e-6)], ids=repr)
def test_bairds_star(selector):
    star = domains.baird_star(reward=1)
    estimator = ValueEstimator(domains.baird_features(), discount=0.99, selector=selector)
    solid, log = np.ones(7, dtype=int), star.sample(2000, np.tile([6 / 7, 1 / 7], (7, 1)))
    for data in (star, log):
        assert_allclose(estimator.fit(data, policy=solid).predict(range(7)), 100, rtol=1e-4)


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
@pytest.mark.parametrize("decay", [0, 0.7])
def test_every_selector_leaves_the_intercepts_free(selector, decay):
    options = {"trace_decay": decay, "fit_intercept": True, "action_values": True}
    fit = ValueEstimator(ATOMS, discount=0.9, selector=selector, **options).fit(LOG, policy=TARGET)
    padded = np.column_stack([ATOMS, np.ones(8)])
    A, b = literal(LOG, padded, decay, policy=TARGET, action_values=True)
    correlation = (b - A @ np.column_stack([fit.coef_, fit.intercept_]).ravel()).reshape(2, 5)
    assert_allclose(correlation[:, -1], 0, atol=1e-8)
    assert_allclose(fit.predict(range(8)), ATOMS @ fit.coef_.T + fit.intercept_)
    assert [list(each) for each in fit.support_] == [list(np.flatnonzero(w)) for w in fit.coef_]
    if isinstance(selector, Lasso):
        active = fit.coef_ != 0
        assert_allclose(correlation[:, :-1][active], 0.5 * np.sign(fit.coef_[active]))
        assert np.abs(correlation).max() <= 0.5 + 1e-8


@forms
@pytest.mark.parametrize("criterion", ["fp", "br", "h1", "h2"])
def test_an_intercept_is_a_constant_atom(form, criterion):
    options = {"discount": 0.9, "criterion": criterion}
    plain = ValueEstimator(np.column_stack([ATOMS, np.ones(8)]), **options).fit(PROCESS)
    for atoms in (ATOMS, np.column_stack([ATOMS, np.full(8, 0.3)])):
        fit = ValueEstimator(form(atoms), fit_intercept=True, **options).fit(PROCESS)
        assert_allclose([*fit.coef_[:4], fit.intercept_], plain.coef_)
        assert not fit.coef_[4:].any()


@pytest.mark.filterwarnings("ignore:The indirect scheme")
@pytest.mark.parametrize(
    "options",
    [
        {"ridge": 3.0},
        {"smoothing": 2.0, "graph": np.eye(8, k=1) + np.eye(8, k=-1)},
        {"selector": ORMP(2), "criterion": "br"},
        {"selector": ORMP(2), "criterion": "h1"},
        {"selector": ORMP(2), "scheme": "indirect", "trace_decay": 0.5, "max_iter": 30},
        {"selector": Lasso(0.2), "refit": True},
        {"selector": Lasso(1e9), "refit": True},
    ],
    ids=lambda options: ",".join(options),
)
def test_a_constant_added_to_the_rewards_moves_only_the_intercept(options):
    P = PROCESS.P / 0.85
    first, second = (
        ValueEstimator(ATOMS, discount=0.9, fit_intercept=True, **options).fit(
            MarkovRewardProcess(P, PROCESS.R + shift)
        )
        for shift in (0, 100)
    )
    assert_allclose(first.coef_, second.coef_, atol=1e-7)
    assert second.intercept_ - first.intercept_ == pytest.approx(1000)


@pytest.mark.parametrize("selector", [None, OMP(2), Lasso(0.3)], ids=repr)
def test_a_large_sparse_dictionary_stays_sparse(selector, monkeypatch):
    atoms = np.column_stack([ATOMS * (ATOMS > 0), np.ones(8)])
    estimator = ValueEstimator(atoms, discount=0.9, selector=selector, fit_intercept=True)
    expected = estimator.fit(LOG).predict(range(8))
    monkeypatch.setattr(limits, "PROJECTED_LASSO_ENTRIES", 0)
    estimator.set_params(dictionary=sparse.csr_array(atoms))
    assert sparse.issparse(estimator.build_problem(LOG).form.left)
    assert_allclose(estimator.fit(LOG).predict(range(8)), expected)


@forms
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_standardize_divides_by_the_spread_on_the_logged_states(form, fit_intercept):
    atoms = ATOMS * (ATOMS > -0.5)
    seen = atoms[LOG.states]
    spread = seen.std(axis=0) if fit_intercept else np.sqrt((seen**2).mean(axis=0))
    options = {"discount": 0.9, "selector": Lasso(2.0), "fit_intercept": fit_intercept}
    expected = ValueEstimator(atoms / spread, **options).fit(LOG)
    units = np.array([1e-6, 1, 1e6, 3])
    fit = ValueEstimator(form(atoms * units), standardize=True, **options).fit(LOG)
    assert expected.coef_.any()
    assert_allclose(fit.coef_ * units * spread, expected.coef_)
    assert_allclose(fit.predict(range(8)), expected.predict(range(8)))


@forms
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_shared_atoms_under_a_ridge(form, fit_intercept):
    options = {"ridge": 5.0, "fit_intercept": fit_intercept, "action_values": True}
    fit = ValueEstimator(form(ATOMS), discount=0.9, share_atoms=True, **options)
    own = np.column_stack([ATOMS, np.ones(8)]) if fit_intercept else ATOMS
    A, b = literal(LOG, own, 0, policy=TARGET, action_values=True)
    width = own.shape[1]
    sums = np.hstack([np.eye(2 * width), 3 * np.tile(np.eye(width, 4), (2, 1))])
    ridge = np.diag(5.0 * (np.arange(2 * width + 4) % width < 4))
    weights = sums @ np.linalg.solve(sums.T @ A @ sums + ridge, sums.T @ b)
    assert_allclose(fit.fit(LOG, policy=TARGET).predict(range(8)), own @ weights.reshape(2, -1).T)


def test_shared_atoms_under_a_lasso():
    options = {"fit_intercept": True, "action_values": True, "share_atoms": True}
    fit = ValueEstimator(ATOMS, discount=0.9, selector=Lasso(40), **options)
    fit.fit(LOG, policy=TARGET)
    A, b = literal(LOG, np.column_stack([ATOMS, np.ones(8)]), 0, policy=TARGET, action_values=True)
    own = (b - A @ np.column_stack([fit.coef_, fit.intercept_]).ravel()).reshape(2, 5)
    assert_allclose(own[:, -1], 0, atol=1e-8)
    apart, used = fit.coef_[0] != fit.coef_[1], fit.coef_.all(axis=0)
    assert apart.any()
    assert used[~apart].any()
    assert_allclose(abs(own[:, :4]).max(axis=0).clip(40 * ~apart), 40)
    assert_allclose(abs(3 * own.sum(axis=0)[:4]).clip(40 * ~used), 40)
    assert [list(each) for each in fit.support_] == [list(np.flatnonzero(w)) for w in fit.coef_]


@pytest.mark.filterwarnings("ignore:LSPI")
@pytest.mark.parametrize(
    ("options", "n_blocks"),
    [
        ({}, 3),
        ({"share_atoms": False}, 2),
        ({"fit_intercept": False}, 2),
        ({"selector": Lasso(1.0, penalty_weights=np.ones(8))}, 2),
        ({"selector": OMP(3)}, 2),
        ({"selector": OMP(3), "share_atoms": True}, 3),
    ],
)
def test_when_lspi_shares_atoms(options, n_blocks):
    estimator = ValueEstimator(ATOMS, discount=0.9, selector=Lasso(1.0), fit_intercept=True)
    fit = LSPI(estimator.set_params(**options), max_iter=1).fit(LOG).estimator_
    assert fit.build_problem(LOG, policy=TARGET).n_atoms == 4 * n_blocks


def test_lspi_with_traces_finds_the_optimum():
    mdp = domains.chain(6, reward_states=[5])
    lspi = LSPI(ValueEstimator(np.eye(6), discount=0.9, trace_decay=0.4)).fit(mdp.sample(3000))
    assert_array_equal(lspi.predict(range(6)), 1)


def test_lspi_goes_on_where_the_lasso_stalls():
    # Action 0 has the correlation 1 + w, which no w >= 0 brings below 1.
    log = Transitions(states=[0, 0], actions=[0, 1], rewards=[1.0, 0.0], next_states=[1, 0])
    selector = Lasso(0.1, positive=True)
    estimator = ValueEstimator([[1.0], [4.0]], discount=0.5, selector=selector, action_values=True)
    with pytest.raises(SolverError):
        selector.solve(estimator.build_problem(log, policy=[0, 0]))
    with pytest.warns((ConvergenceWarning, UserWarning)) as seen:
        lspi = LSPI(estimator, initial_policy=[0, 0]).fit(log)
    assert any("no solution below l1=1." in str(each.message) for each in seen)
    assert lspi.history_[0].l1 == pytest.approx(1)
    assert not lspi.estimator_.certificate_.converged


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trace_decay": 1.5}, "trace_decay"),
        ({"trace_decay": 0.5, "criterion": "br"}, "criterion='fp'"),
        ({"trace_decay": 0.5, "action_values": True}, "action_probabilities"),
        ({}, "action_probabilities"),
        ({"fit_intercept": "yes"}, "fit_intercept"),
        ({"standardize": 2}, "standardize"),
        ({"share_atoms": "yes"}, "share_atoms"),
        ({"share_atoms": True, "action_values": True, "ridge": 0}, "needs a selector or a ridge"),
    ],
)
def test_bad_input(options, cause):
    log = LOG[:]
    log.action_probabilities = None
    with pytest.raises(ValueError, match=cause):
        ValueEstimator(ATOMS, discount=0.9, **options).fit(log, policy=TARGET)
