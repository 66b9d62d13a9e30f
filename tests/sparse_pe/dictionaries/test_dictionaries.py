import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sparse_pe.dictionaries import DiffusionWavelets, NeighborGraph, ProtoValueFunctions

KINDS = ["combinatorial", "normalized"]
BOTH = [ProtoValueFunctions, DiffusionWavelets]


def path(n):
    return np.eye(n, k=1) + np.eye(n, k=-1)


def ring(n):
    return path(n) + np.eye(n, k=n - 1) + np.eye(n, k=1 - n)


def product(A, B):
    return np.kron(A, np.eye(len(B))) + np.kron(np.eye(len(A)), B)


def hypercube(dimension):
    return path(2) if dimension == 1 else product(path(2), hypercube(dimension - 1))


def spider(n_legs, length):
    W = linalg.block_diag(0, *[path(length)] * n_legs)
    W[0, 1::length] = W[1::length, 0] = 1
    return W


def bridged(weight):
    W = path(400)
    W[149, 150] = W[150, 149] = weight
    return W


def weighted(n):
    W = np.random.default_rng(0).uniform(0.1, 1, (n, n)) * (path(n) + np.eye(n))
    return W + W.T


def diffusion(W):
    return W / np.sqrt(np.outer(W.sum(axis=1), W.sum(axis=1)))


def assert_orthonormal(atoms):
    assert_allclose(atoms.T @ atoms, np.eye(atoms.shape[1]), atol=1e-10)


CHAIN = path(50) + np.eye(50)


def test_proto_value_functions_of_the_chain_are_cosines():
    dictionary = ProtoValueFunctions(CHAIN).fit([[3]])
    cosines = np.cos(np.pi * np.outer(np.arange(50) + 0.5, np.arange(50)) / 50)
    expected = cosines / np.linalg.norm(cosines, axis=0)
    assert_allclose(dictionary.transform(np.arange(50)), expected, atol=1e-11)
    assert_allclose(dictionary.eigenvalues_, 2 - 2 * np.cos(np.pi * np.arange(50) / 50))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: product(ring(20), ring(20)), 21),
        (lambda: hypercube(9), 12),
        (lambda: spider(30, 12), 32),
        (lambda: spider(400, 1), 20),
        (lambda: np.ones((320, 320)), 20),
        (lambda: bridged(1e-14), 20),
        (lambda: linalg.block_diag(ring(350), weighted(40), path(2)), 25),
    ],
    ids=["torus", "hypercube", "spider", "star", "complete", "weak bridge", "components"],
)
def test_the_sparse_solver_misses_no_eigenvalue(build, count, kind):
    W = build()
    L = np.diag(W.sum(axis=1)) - W if kind == "combinatorial" else np.eye(len(W)) - diffusion(W)
    dictionary = ProtoValueFunctions(sparse.csr_array(W), count, laplacian=kind).fit()
    atoms, values = dictionary.atoms_, dictionary.eigenvalues_
    assert_allclose(values, np.linalg.eigvalsh(L)[:count], atol=1e-9)
    assert_allclose(L @ atoms, atoms * values, atol=1e-8)
    assert_orthonormal(atoms)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: product(ring(20), ring(20)), 21),
        (lambda: hypercube(9), 10),
        (lambda: hypercube(5), 9),
        (lambda: product(1e-6 * ring(6), 1 - np.eye(10)), 6),
    ],
    ids=["torus", "hypercube", "small, with some of the copies", "weakly joined"],
)
def test_round_off_does_not_turn_the_atoms_of_a_repeated_eigenvalue(build, count, kind):
    W = build()
    noise = np.random.default_rng(0).uniform(-1e-15, 1e-15, W.shape)
    atoms, again = (
        ProtoValueFunctions(sparse.csr_array(graph), count, laplacian=kind).fit().atoms_
        for graph in (W, W * (1 + (noise + noise.T)))
    )
    assert_allclose(again, atoms, atol=1e-7)


@pytest.mark.parametrize("length", [25, 400])
def test_four_disjoint_paths_have_four_zero_eigenvalues(length):
    dictionary = ProtoValueFunctions(
        sparse.block_diag([sparse.coo_array(path(length))] * 4), 6
    ).fit()
    assert_allclose(dictionary.eigenvalues_, [0] * 4 + [2 - 2 * np.cos(np.pi / length)] * 2)
    assert_orthonormal(dictionary.atoms_)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("size", [40, 400])
@pytest.mark.parametrize("kind", KINDS)
def test_weight_scale_leaves_the_eigenspaces(scale, size, kind):
    atoms = ProtoValueFunctions(scale * ring(size), 7, laplacian=kind).fit().atoms_
    angles = 2 * np.pi * np.outer(np.arange(size), [1, 2, 3]) / size
    waves = np.column_stack([np.ones(size), np.cos(angles), np.sin(angles)])
    assert linalg.subspace_angles(atoms, waves).max() < 1e-8


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_weight_scale_leaves_the_wavelets(scale):
    expected = DiffusionWavelets(weighted(30), n_levels=6).fit().scaling_functions_
    scaled = DiffusionWavelets(scale * weighted(30), n_levels=6).fit().scaling_functions_
    for ours, theirs in zip(scaled, expected, strict=True):
        assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        ProtoValueFunctions,
        partial(ProtoValueFunctions, laplacian="normalized"),
        partial(DiffusionWavelets, orthonormal=True),
    ],
)
def test_isolated_vertices_come_last(make):
    atoms = make(linalg.block_diag(np.zeros((9, 9)), 1, weighted(20))).fit().atoms_
    assert atoms.shape == (30, 30)
    assert_orthonormal(atoms)
    assert_allclose(atoms[10:, :20], make(weighted(20)).fit().atoms_, atol=1e-9)
    assert atoms[9, 20] == 1  # the visited one leads
    assert_array_equal(make(np.zeros((3, 3))).fit().atoms_, np.eye(3))


def test_truncation_drops_isolated_vertices_first():
    dictionary = ProtoValueFunctions(linalg.block_diag(np.zeros((9, 9)), CHAIN), 5).fit()
    assert np.all(dictionary.eigenvalues_[1:] > 0)
    assert_array_equal(dictionary.transform([0, 8]), 0)


def test_the_three_dictionaries_of_the_chain():
    full = DiffusionWavelets(CHAIN).fit()
    assert [f.shape[1] for f in full.scaling_functions_] == [49, 49, 45, 29, 20, 15, 11, 8, 6, 4]
    assert [f.shape[1] for f in full.wavelets_] == [1, 0, 4, 16, 9, 5, 4, 3, 2, 2]
    assert full.atoms_.shape == (50, 236 + 46)
    assert np.all(np.diff(full.levels_) <= 0)
    coarse = DiffusionWavelets(CHAIN, min_level=3).fit()
    assert_array_equal(coarse.atoms_, full.atoms_[:, full.levels_ >= 3])
    basis = DiffusionWavelets(CHAIN, orthonormal=True).fit().atoms_
    assert_array_equal(basis, np.hstack([full.scaling_functions_[-1], *full.wavelets_[::-1]]))


@pytest.mark.parametrize("precision", [1e-2, 1e-4, 1e-6, 1e-10])
@pytest.mark.parametrize(
    "W",
    [CHAIN, product(path(11), path(11)), linalg.block_diag(weighted(30), ring(9))],
    ids=["chain", "grid", "components"],
)
def test_the_tree_is_orthonormal_complete_and_reproduces_powers(W, precision):
    tree = DiffusionWavelets(W, precision=precision, orthonormal=True).fit()
    assert tree.atoms_.shape == W.shape
    assert_orthonormal(tree.atoms_)
    power, before = diffusion(W), np.eye(len(W))
    for phi, psi in zip(tree.scaling_functions_, tree.wavelets_, strict=True):
        both = np.hstack([phi, psi])
        assert_orthonormal(both)
        assert_allclose(both @ both.T, before @ before.T, atol=1e-10)
        assert np.linalg.norm(power - phi @ (phi.T @ power), axis=0).max() <= precision
        power, before = power @ power, phi


def test_the_tree_is_that_of_plain_pivoted_qr():
    W = weighted(40)  # uneven weights, so that no pivots tie
    tree = DiffusionWavelets(W, n_levels=7, precision=1e-2).fit()
    T, basis = diffusion(W), np.eye(40)
    for phi, psi in zip(tree.scaling_functions_, tree.wavelets_, strict=True):
        Q, R, _ = linalg.qr(T, pivoting=True)
        rank = np.count_nonzero(np.abs(np.diag(R)) > 1e-2)
        Q, R = Q[:, :rank], R[:rank]
        rest = linalg.qr(np.eye(len(Q)) - Q @ Q.T, pivoting=True)[0][:, : len(Q) - rank]
        for ours, theirs in ((phi, basis @ Q), (psi, basis @ rest)):
            assert ours.shape == theirs.shape
            assert_allclose(np.abs(ours.T @ theirs).max(axis=0, initial=0), 1)
        T, basis = R @ R.T, basis @ Q


def test_fine_atoms_are_local_and_coarse_ones_smooth():
    W = path(200) + np.eye(200)
    tree = DiffusionWavelets(W).fit()
    spread = 1 / np.sum(tree.atoms_**4, axis=0)
    roughness = np.sum(np.diff(tree.atoms_, axis=0) ** 2, axis=0)
    assert np.median(spread[tree.levels_ == 1]) < 10
    assert roughness[tree.levels_ == 10].max() < 0.1 * np.median(roughness[tree.levels_ == 1])


@pytest.mark.parametrize("make", BOTH)
def test_the_extension_is_exact_continuous_and_bounded(make):
    states = np.random.default_rng(0).random((150, 2))
    dictionary = pickle.loads(pickle.dumps(clone(make(NeighborGraph(states))).fit()))
    assert_allclose(dictionary.transform(states), dictionary.atoms_, atol=1e-14)
    far = dictionary.transform([[1e3, 0], [-1e308, 1e308], [0.5, 1e30]])
    assert np.all(np.abs(far) <= np.abs(dictionary.atoms_).max(axis=0) + 1e-12)
    line = dictionary.transform(np.linspace([0, 0], [1, 1], 5000))
    assert np.abs(np.diff(line, axis=0)).max() < 0.05


def test_a_state_midway_between_all_its_neighbours_gets_their_mean():
    dictionary = ProtoValueFunctions(NeighborGraph([[0.0], [1.0]])).fit()
    assert_allclose(dictionary.transform([[0.5]]), [[0.5**0.5, 0]], atol=1e-12)


@pytest.mark.parametrize("make", BOTH)
def test_transformer_protocol(make):
    with pytest.raises(NotFittedError):
        make(CHAIN).transform([0])
    dictionary = pickle.loads(pickle.dumps(clone(make(sparse.csr_array(CHAIN))).fit([[1]])))
    assert_array_equal(dictionary.transform([4, 2]), make(CHAIN).fit_transform([[4], [2]]))
    assert len(dictionary.get_feature_names_out()) == dictionary.atoms_.shape[1]
    for states in ([50], [-1], [0.5], [[0, 1]]):
        with pytest.raises(ValueError, match="states"):
            dictionary.transform(states)


@pytest.mark.parametrize(
    ("dictionary", "cause"),
    [
        (ProtoValueFunctions(CHAIN, 51), "n_components"),
        (ProtoValueFunctions(CHAIN, 0), "n_components"),
        (ProtoValueFunctions(CHAIN, laplacian="other"), "laplacian"),
        (ProtoValueFunctions(np.triu(CHAIN)), "symmetric"),
        (ProtoValueFunctions(sparse.eye_array(20_000)), "Lower n_components"),
        (DiffusionWavelets(-CHAIN), "negative"),
        (DiffusionWavelets(CHAIN, precision=0), "precision"),
        (DiffusionWavelets(CHAIN, n_levels=41), "n_levels"),
        (DiffusionWavelets(CHAIN, min_level=11), "min_level"),
        (DiffusionWavelets(sparse.eye_array(20_000)), "too large"),
    ],
)
def test_bad_parameters_are_named(dictionary, cause):
    with pytest.raises(ValueError, match=cause):
        dictionary.fit()


@pytest.mark.parametrize("make", BOTH)
def test_states_may_be_passed_by_name(make):
    dictionary = make(CHAIN).fit(states=None)
    assert_array_equal(dictionary.transform(states=[4, 2]), dictionary.atoms_[[4, 2]])
    assert_array_equal(dictionary.transform(X=[4, 2]), dictionary.atoms_[[4, 2]])
    frame = dictionary.set_output(transform="pandas").fit_transform(states=[4, 2])
    assert_array_equal(frame, dictionary.atoms_[[4, 2]])
    assert_array_equal(frame.columns, dictionary.get_feature_names_out())


@pytest.mark.parametrize("make", BOTH)
def test_an_interrupted_refit_leaves_the_old_dictionary_whole(make, monkeypatch):
    dictionary = make(CHAIN).fit().set_params(graph=ring(9))
    before, build = dict(vars(dictionary)), make._build

    def interrupted(self, W):
        build(self, W)
        raise KeyboardInterrupt

    monkeypatch.setattr(make, "_build", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dictionary.fit()
    assert all(value is before[name] for name, value in vars(dictionary).items())


def test_swapped_columns_are_refused():
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["angle", "speed"])
    dictionary = ProtoValueFunctions(NeighborGraph(frame), 4).fit()
    assert_array_equal(dictionary.transform(frame), dictionary.transform(frame.to_numpy()))
    with pytest.raises(ValueError, match="same order"):
        dictionary.transform(frame[["speed", "angle"]])
