import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from sparse_pe import LSPI, MarkovRewardProcess, NonNegativeValueEstimator, TabularMDP, Transitions
from sparse_pe.dictionaries import ProtoValueFunctions, graph_from_model
from sparse_pe.domains import chain, chain_policy

both = pytest.mark.parametrize("criterion", ["fp", "br"])
STATES = np.arange(12)
EYE = np.eye(12)
P = 0.7 * np.roll(EYE, 1, axis=1) + 0.3 * EYE  # uniform weights are on-policy
R = EYE[5]
RING = MarkovRewardProcess(P, R)
GRAPH = np.roll(EYE, 1, axis=1) + np.roll(EYE, -1, axis=1)
PHI = np.cos(np.outer(STATES + 0.5, np.arange(6)) * np.pi / 12)


@both
@pytest.mark.parametrize(("l1", "smoothing"), [(0, 0), (0.2, 0), (0.05, 0.3)])
def test_matches_the_literal_program(criterion, l1, smoothing):
    model = NonNegativeValueEstimator(
        PHI, discount=0.6, criterion=criterion, l1=l1, smoothing=smoothing, graph=GRAPH
    ).fit(RING)
    w = cp.Variable(6)
    onward = model.predict(STATES) if criterion == "fp" else PHI @ w
    loss = cp.sum_squares(R + 0.6 * P @ onward - PHI @ w) / 2 + l1 * cp.norm1(w)
    roughness = cp.sum_squares((2 * EYE - GRAPH) @ PHI @ w) / 2
    cp.Problem(cp.Minimize(loss + smoothing * roughness), [PHI @ w >= 0]).solve("CLARABEL")
    assert_allclose(model.coef_, w.value, atol=1e-4)
    assert model.predict(STATES).min() >= 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(STATES), model.predict(STATES))


@both
@pytest.mark.parametrize("discount", [0.9, 0.99])
def test_tabular_features_recover_the_values(criterion, discount):
    model = NonNegativeValueEstimator(EYE, discount=discount, criterion=criterion).fit(RING)
    assert_allclose(model.predict(STATES), np.linalg.solve(EYE - discount * P, R), rtol=1e-4)


@both
def test_zeros_are_exact(criterion):
    process = MarkovRewardProcess(EYE, np.linspace(0, 1.1, 12))
    model = NonNegativeValueEstimator(EYE, discount=0, criterion=criterion, l1=0.55).fit(process)
    assert_array_equal(model.coef_[:6], 0)
    assert_array_equal(model.support_, STATES[6:])
    assert_allclose(model.coef_[6:], process.R[6:] - 0.55, atol=1e-6)


@both
def test_the_floor_covers_unvisited_states(criterion):
    line = np.column_stack([np.ones(12), STATES])
    data = Transitions(states=[0, 1], rewards=[2.0, 1.0], next_states=[0, 1])
    model = NonNegativeValueEstimator(line, discount=0.5, criterion=criterion).fit(data)
    assert (line @ model.coef_).min() == pytest.approx(0, abs=1e-6)
    assert model.predict(STATES).min() >= 0


@both
def test_lower_bound(criterion):
    process = MarkovRewardProcess(P, R - 1)
    model = NonNegativeValueEstimator(EYE, discount=0.8, criterion=criterion)
    with pytest.raises(ValueError, match=r"lower_bound.*such as -5"):
        model.fit(process)
    values = model.set_params(lower_bound=-5).fit(process).predict(STATES)
    assert_allclose(values, np.linalg.solve(EYE - 0.8 * P, R - 1), atol=1e-4)
    assert model.set_params(lower_bound=-4.5).fit(process).predict(STATES).min() >= -4.5


@both
@pytest.mark.parametrize("l1", [0, 0.1])
def test_zero_rewards(criterion, l1):
    model = NonNegativeValueEstimator(PHI, discount=0.9, criterion=criterion, l1=l1)
    assert_array_equal(model.fit(MarkovRewardProcess(P, 0 * R)).coef_, 0)


@both
def test_lspi(criterion):
    mdp = TabularMDP([np.eye(2), np.eye(2)[::-1]], [[0.0, 0.0], [1.0, 0.0]])
    agent = LSPI(NonNegativeValueEstimator(np.eye(2), discount=0.9, criterion=criterion)).fit(mdp)
    assert_allclose(agent.estimator_.predict([0, 1]), [[8.1, 9], [10, 8.1]], rtol=1e-4)


def test_gives_up_early_when_there_is_no_fixed_point():
    # With V = (w, 2w) and only the first state weighted, w = 1 + 1.8 w has no root w >= 0.
    process = MarkovRewardProcess([[0, 1], [0, 1]], [1.0, 0.0], [1.0, 0.0])
    with pytest.warns(ConvergenceWarning, match="on-policy"):
        model = NonNegativeValueEstimator([[1.0], [2.0]], discount=0.9).fit(process)
    assert not model.certificate_.converged
    assert model.n_iter_ < 100


@pytest.mark.parametrize(
    ("name", "value"), [("l1", -1), ("n_states", 3), ("solver", "none"), ("criterion", "h1")]
)
def test_bad_options(name, value):
    with pytest.raises(ValueError, match=name):
        NonNegativeValueEstimator(PHI, discount=0.9, **{name: value}).fit(RING)


def test_refused_jobs():
    model = NonNegativeValueEstimator(PHI, discount=0.9)
    with pytest.raises(ValueError, match="out of range"):
        model.fit(RING).predict([12])
    with pytest.raises(ValueError, match="integer states"):
        model.fit(Transitions(states=[[0.5]], rewards=[1.0], next_states=[[0.2]]))
    with pytest.raises(ValueError, match="Use fewer atoms"):
        model.set_params(dictionary=np.ones((12, 2001))).fit(RING)


def test_the_fixed_point_is_lstd_when_that_clears_the_floor():
    process = chain().reward_process(chain_policy())
    proto = ProtoValueFunctions(graph_from_model(chain()), 20)
    model = NonNegativeValueEstimator(proto, discount=0.99).fit(process)
    phi = model.dictionary_.transform(np.arange(50))
    w = np.linalg.solve(phi.T @ (phi - 0.99 * process.P @ phi), phi.T @ process.R)
    assert_allclose(model.predict(np.arange(50)), phi @ w, rtol=1e-4)
