"""Hard cases, model selection and bad input."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import PolynomialFeatures

from sparse_pe import (
    EpisodeKFold,
    MarkovRewardProcess,
    TabularMDP,
    Transitions,
    ValueEstimator,
    domains,
)
from sparse_pe.dictionaries import ProtoValueFunctions, graph_from_model
from sparse_pe.selection import LARS, MP, OMP, ORMP, Lasso

criteria = pytest.mark.parametrize("criterion", ["fp", "br", "h1", "h2"])
SWAP = MarkovRewardProcess([[0.0, 1.0], [1.0, 0.0]], [1.0, 0.0])
MDP = TabularMDP([np.eye(2), np.eye(2)[::-1]], [[0.0, 0.0], [1.0, 0.0]])
STEPS = Transitions(states=[0, 1], rewards=[1.0, 0.0], next_states=[1, 0])
POINTS = Transitions(states=[[0.1], [0.5]], rewards=[1.0, 0.0], next_states=[[0.5], [0.1]])


def random_walk(n_episodes=60):
    """Walk on five states until falling off an end. The right end pays 1."""
    rng, steps = np.random.default_rng(0), []
    for episode in range(n_episodes):
        state = 2
        while 0 <= state < 5:
            after = state + rng.choice([-1, 1])
            steps.append((state, after == 5, np.clip(after, 0, 4), after in (-1, 5), episode))
            state = after
    s, r, s1, ended, episodes = np.array(steps).T
    return Transitions(
        states=s, rewards=r, next_states=s1, terminated=ended == 1, episodes=episodes
    )


@criteria
@pytest.mark.parametrize(("flag", "value"), [("terminated", 1), ("truncated", 10)])
def test_only_termination_stops_the_bootstrap(criterion, flag, value):
    data = Transitions(states=[0], rewards=[1.0], next_states=[0], **{flag: [True]})
    estimator = ValueEstimator(np.eye(1), discount=0.9, criterion=criterion).fit(data)
    assert_allclose(estimator.predict([0]), value)


@criteria
def test_unvisited_states(criterion):
    with pytest.warns(LinAlgWarning, match="never visited"):
        estimator = ValueEstimator(np.eye(4), discount=0.5, criterion=criterion).fit(STEPS)
    assert_allclose(estimator.predict(range(4)), [4 / 3, 2 / 3, 0, 0])


@criteria
@pytest.mark.filterwarnings("ignore:The fitted values")
def test_state_that_is_only_arrived_at(criterion):
    with pytest.warns(LinAlgWarning, match="singular"):
        estimator = ValueEstimator(np.eye(2), discount=0.5, criterion=criterion).fit(STEPS[:1])
    assert np.isfinite(estimator.coef_).all()


@criteria
def test_dependent_atoms(criterion):
    estimator = ValueEstimator([[1, 0, 1], [0, 1, 1]], discount=0.5, criterion=criterion)
    with pytest.warns(LinAlgWarning, match="linearly dependent"):
        estimator.fit(SWAP)
    assert_allclose(estimator.predict([0, 1]), [4 / 3, 2 / 3])


@criteria
def test_discount_one_where_episodes_end(criterion):
    P = (np.eye(5, k=1) + np.eye(5, k=-1)) / 2
    process = MarkovRewardProcess(P, [0, 0, 0, 0, 0.5], termination=1 - P.sum(axis=1))
    estimator = ValueEstimator(np.eye(5), discount=1, criterion=criterion).fit(process)
    assert_allclose(estimator.predict(range(5)), np.arange(1, 6) / 6)


def test_second_next_states_remove_the_bias_of_br():
    mdp = TabularMDP([np.full((2, 2), 0.5)], [[1.0], [0.0]])
    estimator = ValueEstimator(np.eye(2), discount=0.9, criterion="br")
    gaps = [
        -np.diff(estimator.fit(mdp.sample(5000, second_next_states=doubled)).coef_)[0]
        for doubled in (False, True)
    ]
    assert_allclose(gaps, [1 / 1.81, 1], atol=0.08)


@pytest.mark.filterwarnings("ignore:The indirect scheme")
@pytest.mark.parametrize("scheme", ["direct", "indirect"])
@pytest.mark.parametrize("selector", [MP(3), OMP(3), ORMP(3), LARS(3), Lasso(0.05)], ids=repr)
def test_sparse_equals_dense(scheme, selector):
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(20, 8)) * (rng.random((20, 8)) < 0.4)
    process = MarkovRewardProcess(rng.dirichlet(np.ones(20), 20), rng.normal(size=20))
    options = {"discount": 0.8, "criterion": "br", "selector": selector, "scheme": scheme}
    first, second = (
        ValueEstimator(each, **options).fit(process) for each in (atoms, sparse.csr_array(atoms))
    )
    assert_allclose(first.coef_, second.coef_, atol=1e-9)


def test_equal_budgets():
    rewards = np.random.default_rng(0).uniform(1, 2, (6, 2)) * [100, 1]
    mdp = TabularMDP([np.eye(6)] * 2, rewards)
    for equal, sizes in [(False, [4, 0]), (True, [2, 2])]:
        estimator = ValueEstimator(
            np.eye(6), discount=0.1, selector=OMP(4), action_values=True, equal_budgets=equal
        )
        estimator.fit(mdp, policy=np.zeros(6, int))
        assert [len(atoms) for atoms in estimator.support_] == sizes
        assert estimator.selector.groups is None


def test_indirect_scheme_warns_at_max_iter():
    estimator = ValueEstimator(np.eye(2), discount=0.5, scheme="indirect", refit=False, max_iter=3)
    with pytest.warns(ConvergenceWarning, match="not settled"):
        estimator.fit(SWAP)
    assert_allclose([each.coef for each in estimator.history_], [[1, 0], [1, 0.5], [1.25, 0.5]])


def test_score_is_against_returns():
    data = random_walk()
    estimator = ValueEstimator(np.eye(5), discount=0.9).fit(data)
    returns = np.zeros(len(data) + 1)
    for i in reversed(range(len(data))):
        returns[i] = data.rewards[i] + 0.9 * returns[i + 1] * (not data.terminated[i])
    errors = estimator.predict(data.states) - returns[:-1]
    assert estimator.score(data) == pytest.approx(-np.mean(errors**2))
    constant = ValueEstimator(np.ones((2, 1)), discount=0.5).fit(SWAP)
    assert constant.score(SWAP) == pytest.approx(-1 / 9)


def test_grid_search_prefers_the_unbiased_criterion():
    grid = {"criterion": ["br", "fp"], "selector__n_nonzero_coefs": [1, 5]}
    estimator = ValueEstimator(np.eye(5), discount=1, selector=OMP())
    search = GridSearchCV(estimator, grid, cv=EpisodeKFold(3), error_score="raise")
    search.fit(random_walk(300))
    assert search.best_params_ == {"criterion": "fp", "selector__n_nonzero_coefs": 5}


def test_pickle():
    mdp = domains.chain()
    atoms = ProtoValueFunctions(graph_from_model(mdp))
    estimator = ValueEstimator(atoms, discount=0.9, selector=OMP(12)).fit(mdp.sample(2000))
    restored = pickle.loads(pickle.dumps(estimator))
    assert_array_equal(restored.predict(range(50)), estimator.predict(range(50)))


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({"discount": 1.1}, SWAP, "discount"),
        ({"discount": np.nan}, SWAP, "discount"),
        ({"criterion": "td"}, SWAP, "criterion"),
        ({"xi": 2}, SWAP, "xi"),
        ({"ridge": -1}, SWAP, "ridge"),
        ({"scheme": "both"}, SWAP, "scheme"),
        ({"max_iter": 0}, SWAP, "max_iter"),
        ({"selector": OMP}, SWAP, "selector"),
        ({"selector": ORMP(1)}, STEPS, "indirect"),
        ({"equal_budgets": True}, SWAP, "equal_budgets"),
        ({"smoothing": 1}, SWAP, "needs a graph"),
        ({"smoothing": 1, "graph": [[0, 1], [0, 0]]}, SWAP, "symmetric"),
        ({"smoothing": 1, "graph": [[0, -1], [-1, 0]]}, SWAP, "negative"),
        ({"smoothing": 1, "graph": np.ones((3, 3))}, SWAP, "vertices"),
        ({"dictionary": np.eye(1)}, STEPS, "out of range"),
        ({"dictionary": np.ones((3, 2))}, SWAP, "a row for each"),
        ({"dictionary": [[np.nan], [1]]}, SWAP, "dictionary must be finite"),
        ({}, POINTS, "transformer"),
        ({}, MDP, "policy"),
        ({"action_values": True}, SWAP, "no actions"),
        ({"action_values": True}, STEPS, "with actions"),
    ],
)
def test_bad_input(options, data, cause):
    options = {"dictionary": [[1, 0.3], [0, 2]], "discount": 0.5, **options}
    with pytest.raises(ValueError, match=cause):
        ValueEstimator(**options).fit(data)


def test_bad_use():
    estimator = ValueEstimator(np.eye(2), discount=0.5)
    with pytest.raises(NotFittedError):
        estimator.predict([0])
    with pytest.raises(TypeError, match="data must be"):
        estimator.fit(np.eye(2))
    for states in ([2], [-1], [0.5], []):
        with pytest.raises(ValueError, match="states"):
            estimator.fit(SWAP).predict(states)
    with pytest.raises(ValueError, match="coordinates"):
        ValueEstimator(PolynomialFeatures(1), discount=0.5).fit(POINTS).predict([[0.0, 1.0]])
    with pytest.raises(ValueError, match="with actions"):
        estimator.set_params(action_values=True).fit(MDP, policy=[0, 0]).score(SWAP)


def test_score_keeps_the_discount_of_the_fit():
    process = MarkovRewardProcess([[1.0]], [1.0])
    estimator = ValueEstimator(np.eye(1), discount=0.5).fit(process).set_params(discount=0.9)
    assert estimator.score(process) == pytest.approx(0)
    assert estimator.score(process.sample(20)) == pytest.approx(0)


def test_score_refuses_an_action_that_the_fit_never_saw():
    step = {"states": [0], "rewards": [1.0], "next_states": [0], "next_actions": [0]}
    estimator = ValueEstimator(np.eye(1), discount=0.5, action_values=True)
    estimator.fit(Transitions(actions=[0], **step))
    with pytest.raises(ValueError, match="takes action 1"):
        estimator.score(Transitions(actions=[1], **step))
