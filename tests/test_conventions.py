"""Both packages read seeds alike, raise alike, and keep their old pickles alike."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import RBF

import posfn
import sparse_pe
from posfn import SoSDensity, SoSProgram, SoSQuantileRegressor, SoSRegressor
from posfn._base.validation import ArgumentError
from posfn._stored import Stored
from sparse_pe import LSPI, SoSValueEstimator, ValueEstimator, dictionaries, domains, selection
from sparse_pe.selection import OMP, LinearProblem, validate_path

CHAIN = domains.chain(12)
PROCESS = CHAIN.reward_process([0] * 12)
PROBLEM = LinearProblem(np.eye(2), [1.0, 2.0])
TABULAR = ValueEstimator(np.eye(12), discount=0.5)
X = np.linspace(0, 1, 12)[:, None]
Y = 1 + X[:, 0] ** 2


def fitted(kind, seed):
    return kind(kernel=RBF(0.5), alpha=0.1, n_components=3, random_state=seed).fit(X, Y)


def program_size(seed):
    return SoSProgram(RBF(0.5), X, n_components=3, random_state=seed).values_at(X).shape


def sos_values(seed):
    options = {"criterion": "br", "alpha": 0.1, "n_components": 3, "random_state": seed}
    return SoSValueEstimator(RBF(3.0), discount=0.5, **options).fit(PROCESS).predict(range(12))


def collected(seed):
    pytest.importorskip("gymnasium")
    return sparse_pe.collect_transitions("FrozenLake-v1", 20, random_state=seed).actions


SEEDED = {
    "regressor": lambda seed: fitted(SoSRegressor, seed).predict(X),
    "quantiles": lambda seed: fitted(SoSQuantileRegressor, seed).predict(X),
    "density": lambda seed: fitted(SoSDensity, seed).score_samples(X),
    "density draws": lambda seed: fitted(SoSDensity, 0).sample(5, random_state=seed),
    "program": program_size,
    "process": lambda seed: PROCESS.sample(20, random_state=seed).states,
    "mdp": lambda seed: CHAIN.sample(20, random_state=seed).states,
    "gymnasium": collected,
    "sos values": sos_values,
}
SEEDS = [int, np.int64, lambda n: 2**40 + n, np.random.default_rng, np.random.RandomState]


@pytest.mark.parametrize("name", SEEDED)
def test_every_kind_of_seed_repeats_its_draws(name):
    for make in SEEDS:
        assert_array_equal(SEEDED[name](make(3)), SEEDED[name](make(3)))
    assert np.isfinite(SEEDED[name](None)).all()


@pytest.mark.parametrize("seed", [-1, 0.5, "0"])
@pytest.mark.parametrize("name", SEEDED)
def test_a_bad_seed_raises_one_error(name, seed):
    with pytest.raises(ArgumentError, match="random_state must"):
        SEEDED[name](seed)


WRONG_KINDS = [
    ("alpha", lambda: SoSRegressor(alpha="large").fit(X, Y)),
    ("kernel", lambda: SoSRegressor(kernel=3).fit(X, Y)),
    ("quantiles", lambda: SoSQuantileRegressor(quantiles=["median"]).fit(X, Y)),
    ("n_components", lambda: SoSDensity(n_components=0.5).fit(X)),
    ("problem", lambda: OMP().solve(np.eye(2))),
    ("problem", lambda: validate_path(np.eye(2), None)),
    ("path", lambda: validate_path(PROBLEM, np.eye(2))),
    ("A", lambda: LinearProblem("A", [1.0])),
    ("b", lambda: LinearProblem([[1.0]], ["b"])),
    ("n_nonzero_coefs", lambda: OMP("2").solve(PROBLEM)),
    ("selector", lambda: ValueEstimator(np.eye(12), discount=0.5, selector="omp").fit(PROCESS)),
    ("data", lambda: TABULAR.fit(np.eye(2))),
    ("estimator", lambda: LSPI("lstd").fit(CHAIN)),
    ("states", lambda: sparse_pe.Transitions(states=["a"], rewards=[0], next_states=[0])),
    ("P", lambda: sparse_pe.TabularMDP(1.0, [[0.0]])),
    ("X", lambda: list(sparse_pe.EpisodeKFold(2).split(np.eye(4)))),
    ("model", lambda: dictionaries.graph_from_model(np.eye(2))),
    ("transitions", lambda: dictionaries.graph_from_transitions(CHAIN)),
]


@pytest.mark.parametrize(("name", "mistake"), WRONG_KINDS)
def test_an_argument_of_the_wrong_kind_raises_one_error(name, mistake):
    with pytest.raises(ArgumentError, match=f"^{name} must"):
        mistake()


@pytest.mark.parametrize("package", [posfn, sparse_pe, dictionaries, selection])
def test_every_estimator_fills_new_arguments_in_old_pickles(package):
    classes = [kind for _, kind in inspect.getmembers(package, inspect.isclass)]
    estimators = [kind for kind in classes if issubclass(kind, BaseEstimator)]
    assert estimators
    assert [kind for kind in estimators if not issubclass(kind, Stored)] == []
