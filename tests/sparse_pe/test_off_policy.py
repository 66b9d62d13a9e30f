"""Support, scores and a policy's value, from the log of another policy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import PolynomialFeatures

from sparse_pe import (
    LSPI,
    EpisodeKFold,
    SoSValueEstimator,
    TabularMDP,
    Transitions,
    ValueEstimator,
    domains,
    policy_value,
)
from sparse_pe.selection import OMP, Lasso

CHAIN = domains.chain(6, reward_states=[5])
RIGHT, STATES = np.ones(6, dtype=int), np.arange(6)
LOG = CHAIN.sample(3000, episode_length=30, start=0)
P = np.array([each.toarray() for each in CHAIN.P])
METHODS = ["direct", "importance_sampling", "doubly_robust"]


def tabular(n=6, discount=0.9, **options):
    return ValueEstimator(np.eye(n), discount=discount, action_values=True, **options)


def exact(chances, discount=0.9):
    moves = np.einsum("sa,ast->st", chances, P)
    return np.linalg.solve(np.eye(6) - discount * moves, CHAIN.R[:, 0])


@pytest.fixture(scope="module")
def lake():
    mdp = TabularMDP.from_gymnasium("FrozenLake-v1")
    return mdp.sample(20_000, start=0), mdp.policy_iteration(0.95)[0]


@pytest.mark.parametrize(
    "options", [{}, {"ridge": 1e-6}, {"ridge": 10.0}, {"selector": Lasso(0.01)}], ids=str
)
def test_missing_support_is_named(lake, options):
    (log, target), estimator = lake, tabular(16, 0.95, **options)
    estimator.fit(log, policy=target)
    taken = log.actions == target[log.states]
    with pytest.warns(UserWarning, match=f"lacks: action {target[8]} in state 8\\."):
        estimator.fit(log[~(taken & (log.states == 8))], policy=target)
    # The target never takes these, and never gets to state 3.
    estimator.fit(log[taken | (log.states != 8)], policy=target)
    estimator.fit(log[~(taken & (log.states == 3))], policy=target)


@pytest.mark.filterwarnings("ignore:The importance weights", "ignore:The episodes are cut")
@pytest.mark.parametrize("method", METHODS)
def test_an_action_that_the_log_never_takes(method):
    log = CHAIN.sample(100, 0 * RIGHT, episode_length=10, start=0)
    with pytest.warns(UserWarning, match="action 1 in state 0"):
        result = policy_value(tabular(), log, RIGHT, method)
    assert (result.low, result.high) == (-np.inf, np.inf)


def line(actions, **fields):
    """Continuous states that shrink, where action 1 pays the state."""
    x = np.random.default_rng(0).uniform(-1, 1, (1500, 1))
    actions = actions(x[:, 0]).astype(int)
    return Transitions(
        states=x, actions=actions, rewards=x[:, 0] * actions, next_states=x / 2, **fields
    )


def always(states):
    return np.ones(len(states), dtype=int)


def coin(x):
    return np.arange(len(x)) % 2


def test_support_on_continuous_states():
    estimator = ValueEstimator(PolynomialFeatures(1), discount=0.8, action_values=True)
    estimator.fit(line(coin), policy=always)
    with pytest.warns(UserWarning, match="action 1 anywhere"):
        estimator.fit(line(lambda x: 0 * x), policy=always)
    for chances in (None, np.ones(1500)):
        with pytest.warns(UserWarning, match=r"action 1 near \d\d% of the states"):
            estimator.fit(line(lambda x: x > 0, action_probabilities=chances), policy=always)


@pytest.mark.parametrize("policy", [RIGHT, lambda states: 0 * states + 1], ids=["table", "lambda"])
def test_a_search_judges_the_target(policy):
    search = GridSearchCV(tabular(), {"ridge": [100.0, 10.0, 1e-3]}, cv=EpisodeKFold(3))
    best = search.fit(LOG, policy=policy).best_estimator_
    assert best.ridge == 1e-3
    assert_allclose(best.predict(STATES)[:, 1], exact(np.eye(2)[RIGHT]), rtol=0.1)


def test_the_score_is_the_error_for_the_target():
    # Without chance, the log's chain is the model.
    mdp = domains.chain(6, reward_states=[5], success=1)
    log, fit = mdp.sample(500), tabular(ridge=0.1).fit(mdp, policy=RIGHT)
    V = 0.9 ** (5 - STATES) * 10
    Q = mdp.R + 0.9 * np.column_stack([V[(STATES - 1).clip(0)], V[(STATES + 1).clip(max=5)]])
    errors = (fit.predict(STATES) - Q) ** 2
    assert fit.score(log) == pytest.approx(-errors[log.states, log.actions].mean())
    assert fit.score(mdp) == pytest.approx(-errors.mean())
    fit = ValueEstimator(np.eye(6), discount=0.9, ridge=0.1).fit(log, policy=RIGHT)
    assert fit.score(log) == pytest.approx(-np.mean((fit.predict(STATES) - V)[log.states] ** 2))
    with pytest.raises(ValueError, match="cannot score the target"):
        fit.score(log[log.actions == 0])


def test_scores_on_continuous_states():
    log = line(coin)
    estimator = ValueEstimator(PolynomialFeatures(1), discount=0.8, action_values=True)
    assert estimator.fit(log, policy=always).score(log) > -1e-3
    assert estimator.set_params(ridge=300).fit(log, policy=always).score(log) < -0.05
    # Paid only while x is positive, the best policy collects x / (1 - 0.4).
    lspi = LSPI(estimator.set_params(dictionary=PolynomialFeatures(3), ridge=0)).fit(log)
    assert lspi.score(log) == pytest.approx(log.states.clip(0).mean() / 0.6, rel=0.05)


def test_a_score_among_too_many_coordinates_warns():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 100, 30))
    log = Transitions(states=x, actions=coin(x), rewards=x[:, 0], next_states=y)
    fit = ValueEstimator(PolynomialFeatures(1), discount=0.5, ridge=1, action_values=True)
    with pytest.warns(UserWarning, match="unreliable"):
        fit.fit(log, policy=always).score(log)


def test_a_pickle_keeps_a_table_and_asks_for_a_function():
    table = RIGHT.copy()
    fit = tabular().fit(LOG, policy=table)
    table[:] = 0
    expected = pickle.loads(pickle.dumps(fit)).score(LOG)
    restored = pickle.loads(pickle.dumps(tabular().fit(LOG, policy=lambda s: 0 * s + 1)))
    with pytest.raises(ValueError, match="policy is needed"):
        restored.score(LOG)
    assert restored.score(LOG, policy=RIGHT) == expected == pytest.approx(0, abs=1e-12)


@pytest.mark.filterwarnings("ignore:LSPI")
def test_l1_is_searched_from_the_log_alone():
    lspi = LSPI(tabular(selector=Lasso()))
    search = GridSearchCV(lspi, {"estimator__selector__l1": [1e4, 0.1]}, cv=EpisodeKFold(3))
    best, V = search.fit(LOG).best_estimator_, exact(np.eye(2)[RIGHT])
    assert search.best_index_ == 1
    assert search.best_score_ == pytest.approx(V[0], rel=0.1)
    assert best.score(CHAIN) == pytest.approx(V.mean())
    assert best.estimator_.score(LOG) > -1e-3


def test_importance_sampling_by_its_formula():
    log, target = CHAIN.sample(2400, episode_length=8), np.tile([0.45, 0.55], (6, 1))
    ratios = (target[log.states, log.actions] / 0.5).reshape(-1, 8).cumprod(axis=1)
    totals = (ratios * log.rewards.reshape(-1, 8)) @ 0.5 ** np.arange(8)
    age = np.tile(np.arange(8), 300)
    for data in (log, log[np.argsort(age, kind="stable")]):
        result = policy_value(tabular(discount=0.5), data, target, "importance_sampling", 0.9)
        low, high = stats.t.interval(0.9, 299, totals.mean(), stats.sem(totals))
        assert_allclose([result.value, result.standard_error], [totals.mean(), stats.sem(totals)])
        assert low - (high - low) / 2 < result.low < low + 1e-12
        assert high < result.high < high + (high - low) / 2
    assert result.n_episodes == 300


def test_the_direct_interval_is_a_jackknife():
    log = CHAIN.sample(1200, episode_length=200)
    starts = log.states[::200]

    def value(kept):
        fit = tabular().fit(log[np.isin(log.episodes, kept)], policy=RIGHT)
        return fit.predict(starts[kept])[:, 1].mean()

    others = np.array([value(np.delete(STATES, episode)) for episode in range(6)])
    estimator = tabular()
    result = policy_value(estimator, log, RIGHT)
    assert result.value == pytest.approx(value(STATES))
    reach = stats.t.ppf(0.975, 5) * others.std() * 5**0.5
    assert result.high - result.value == pytest.approx(reach)
    # The value is nearer the greatest, 10, so the lower end comes from the log of that distance.
    assert np.log((10 - result.low) / (10 - result.value)) == pytest.approx(
        reach / (10 - result.value)
    )
    assert not hasattr(estimator, "coef_")


def test_doubly_robust_mends_a_poor_model():
    target = np.tile([0.4, 0.6], (6, 1))
    log = CHAIN.sample(12_000, episode_length=15, start=3)
    estimator, truth = tabular(discount=0.7, selector=OMP(1)), exact(target, 0.7)[3]
    direct, robust = (policy_value(estimator, log, target, each) for each in METHODS[::2])
    assert direct.high < truth / 2
    assert robust.low < truth < robust.high < 1.3 * truth


def test_any_value_estimator_gives_a_policys_value():
    estimator = SoSValueEstimator(np.eye(6), discount=0.5, alpha=1e-6)
    log = CHAIN.sample(600, episode_length=200, start=4)
    expected = policy_value(tabular(discount=0.5), log, RIGHT).value
    assert policy_value(estimator, log, RIGHT).value == pytest.approx(expected, rel=1e-3)


def test_untrustworthy_weights_warn():
    with pytest.warns(UserWarning, match="weights rest on"):
        assert policy_value(tabular(), LOG, RIGHT, "doubly_robust").high == np.inf
    short = CHAIN.sample(300, episode_length=3)
    with pytest.warns(UserWarning, match="cut with 73%"):
        policy_value(tabular(), short, np.full((6, 2), 0.5), "importance_sampling")


@pytest.mark.filterwarnings("ignore:The importance weights", "ignore:The episodes are cut")
@pytest.mark.parametrize("right", [0.55, 0.75, 0.9])
def test_importance_sampling_covers(right):
    target, covered, finite = np.tile([1 - right, right], (6, 1)), 0, 0
    for seed in range(30):
        log = CHAIN.sample(1500, episode_length=12, start=2, random_state=seed)
        result = policy_value(tabular(discount=0.8), log, target, "importance_sampling")
        covered += result.low < exact(target, 0.8)[2] < result.high
        finite += np.isfinite(result.high - result.low)
    assert covered >= 28
    assert right > 0.6 or finite >= 27


def test_shuffled_episodes_warn():
    with pytest.warns(UserWarning, match="out of order"):
        policy_value(tabular(), LOG[np.random.default_rng(0).permutation(3000)], RIGHT)


def test_bad_input():
    bare = LOG[:]
    bare.action_probabilities = None
    for arguments, cause in [
        ((OMP(), LOG, RIGHT), "estimator"),
        ((tabular(), CHAIN, RIGHT), "log"),
        ((tabular(), LOG, None), "policy"),
        ((tabular(), LOG, RIGHT, "is"), "method"),
        ((tabular(), LOG, RIGHT, "direct", 1), "coverage"),
        ((tabular(), LOG[:30], RIGHT), "2 episodes"),
        ((tabular(), bare, RIGHT, "doubly_robust"), "action_probabilities"),
    ]:
        with pytest.raises(ValueError, match=cause):
            policy_value(*arguments)
