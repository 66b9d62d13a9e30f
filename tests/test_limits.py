"""Each size in docs/limits.md is refused, with its way out, before it allocates or tunes.

Run as a script, this file tries every job under a cap on memory and prints what each did.
"""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_approximation import RBFSampler

from posfn import SoSDensity, SoSIntensity, SoSProgram, SoSQuantileRegressor, SoSRegressor
from sparse_pe import NonNegativeValueEstimator, SoSValueEstimator, Transitions, ValueEstimator
from sparse_pe.dictionaries import (
    DiffusionWavelets,
    GaussianGrid,
    ProtoValueFunctions,
    graph_from_transitions,
)
from sparse_pe.selection import (
    LARS,
    OMP,
    ORMP,
    DantzigLSTD,
    Lasso,
    LinearProblem,
    ProjectedResidualLasso,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS")

HEADROOM = 600 * 2**20  # bytes, beyond what the imports take
ROUGH = RBF(1e-3)  # of full rank, so that it uses every landmark that it is offered


def uniform(*shape):
    return np.random.default_rng(0).uniform(size=shape)


def fit(n_rows, estimator=SoSRegressor, **options):
    """Fit verbosely, so that any tuning shows in the output."""
    X = uniform(n_rows, 2)
    return estimator(verbose=1, **options).fit(X, X[:, 0])


def table(n_rows, n_columns, n_labels):
    X = uniform(n_rows, n_columns)
    X[:, 0] = np.arange(n_rows) % n_labels
    return SoSRegressor(categorical_features=[0], verbose=1).fit(X, X[:, 1])


def quantiles(n_rows, n_levels, **options):
    return fit(n_rows, SoSQuantileRegressor, quantiles=np.linspace(0.1, 0.9, n_levels), **options)


def identity(n_atoms):
    return LinearProblem.from_regression(sparse.eye_array(n_atoms, format="csc"), np.ones(n_atoms))


def indefinite(n_atoms):
    return LinearProblem(np.eye(n_atoms) + 3 * np.eye(n_atoms, k=1), np.ones(n_atoms))


def moves(states, next_states):
    return Transitions(states=states, rewards=np.ones(len(states)), next_states=next_states)


def walk(n_states):
    return moves(np.arange(n_states - 1), np.arange(1, n_states))


def line(n_vertices):
    return graph_from_transitions(walk(n_vertices))


def tabular(n_states, n_atoms, estimator=ValueEstimator, **options):
    dictionary = sparse.eye_array(n_states, n_atoms, format="csr")
    return estimator(dictionary, discount=0.9, **options).fit(walk(n_states))


def dense_transitions():
    data = moves(*np.divmod(np.arange(250_000), 500))
    return ValueEstimator(uniform(500, 1_000), discount=0.9).fit(data)


def program(n_rows):
    return SoSProgram(ROUGH, uniform(100, 2), n_components=50), uniform(n_rows, 2)


# Each job, and the way out that its error must name.
def action_values(n_states, action):
    log = walk(n_states)
    log.actions = log.next_actions = np.full(len(log), action)
    return ValueEstimator(np.ones((n_states + 1, 1)), discount=0.9, action_values=True).fit(log)


REFUSED = {
    "landmarks": (lambda: fit(2_002, kernel=ROUGH, n_components=2_001), "smaller n_components"),
    "features": (lambda: fit(10**6, kernel=ROUGH, n_components=2_000), "smaller n_components"),
    "table columns": (lambda: table(100, 2_001, 3), "Drop some"),
    "table labels": (lambda: table(100_001, 2, 100_001), "merge its rare ones"),
    "columns of labels": (
        lambda: SoSRegressor().fit(
            np.tile([[f"k{k}"] for k in "abcdefghijklmnop"], (3, 126)), np.ones(48)
        ),
        "Drop some",
    ),
    "table rows": (
        lambda: SoSRegressor().fit(np.broadcast_to(1.0, (10**8, 5)), np.broadcast_to(1.0, 10**8)),
        "Fit a sample",
    ),
    "density features": (
        lambda: fit(10**6, SoSDensity, kernel=ROUGH, n_components=2_000),
        "smaller n_components",
    ),
    "simulated events": (
        lambda: SoSIntensity([(0, 1)]).fit(uniform(5), sample_weight=1e9).sample(),
        "smaller sample_weight",
    ),
    "quantile levels": (lambda: quantiles(1_000, 999), "fewer quantiles"),
    "shaped quantiles": (lambda: quantiles(1_000, 26, upper_bound=1.0), "fewer quantiles"),
    "quantile features": (lambda: quantiles(500_000, 9), "smaller n_components"),
    "atom on every row": (lambda: fit(2_001, cone="diagonal", n_components=None), "cone='full'"),
    "nnls": (lambda: fit(600_000, kernel=ROUGH, cone="diagonal", n_components=200), "cone='full'"),
    "cvxpy": (lambda: fit(10_000, kernel=ROUGH, solver="scs", n_components=100), "newton"),
    "cvxpy on the diagonal cone": (
        lambda: fit(300_000, kernel=ROUGH, cone="diagonal", loss="poisson", n_components=100),
        "newton",
    ),
    "cvxpy quantiles": (
        lambda: quantiles(1_000, 9, kernel=ROUGH, solver="scs", n_components=50),
        "newton",
    ),
    "scs block": (lambda: fit(401, kernel=ROUGH, cone="symmetrized"), "smaller n_components"),
    "other block": (lambda: fit(131, kernel=ROUGH, solver="clarabel"), "smaller n_components"),
    "values_at": (lambda: SoSProgram.values_at(*program(10**6)), "fewer rows"),
    "gradient_at": (lambda: SoSProgram.gradient_at(*program(10**6)), "fewer rows"),
    "omp": (lambda: OMP().solve(identity(20_000)), "n_nonzero_coefs"),
    "ormp": (lambda: ORMP().solve(identity(20_000)), "n_nonzero_coefs"),
    "lars": (lambda: LARS().path(identity(20_000)), "n_nonzero_coefs"),
    "lasso": (lambda: Lasso().solve(identity(20_000)), "n_nonzero_coefs"),
    "path": (lambda: Lasso().path(identity(10_000), np.linspace(1, 2, 30_000)), "fewer l1s"),
    "lasso program": (lambda: Lasso(0.1, solver="scs").solve(identity(20_000)), "homotopy"),
    "dantzig": (lambda: DantzigLSTD(0.1).solve(identity(20_000)), "fewer atoms"),
    "rescaling": (lambda: Lasso(0.1, solver="clarabel").solve(indefinite(201)), "homotopy"),
    "projection": (lambda: ProjectedResidualLasso(0.1).solve(identity(20_000)), "fewer samples"),
    "columns": (lambda: identity(20_000).columns(np.arange(20_000)), "fewer atoms"),
    "matrix": (lambda: identity(10_001).matrix(), "n_nonzero_coefs"),
    "dense transitions": (dense_transitions, "sparse dictionary"),
    "dense transformer": (
        lambda: ValueEstimator(RBFSampler(n_components=5_000), discount=0.9).fit(walk(100_000)),
        "sparse dictionary",
    ),
    "traces": (lambda: tabular(20_000, 20_000, trace_decay=0.5), "trace_decay=0"),
    "actions": (lambda: action_values(2, 10**10), "consecutively"),
    "pairs": (lambda: action_values(20_000, 9_999), "consecutively"),
    "h1": (lambda: tabular(20_000, 5_000, criterion="h1", selector=OMP(5)), "'h2'"),
    "no selector": (
        lambda: ValueEstimator(uniform(50, 5_001), discount=0.9).fit(walk(50)),
        "n_nonzero_coefs",
    ),
    "sparse, no selector": (lambda: tabular(50, 2_000_001), "n_nonzero_coefs"),
    "sos atoms": (lambda: tabular(2_001, 2_001, SoSValueEstimator), "selector"),
    "sos features": (lambda: tabular(200_000, 1_500, SoSValueEstimator), "selector"),
    "floor": (lambda: tabular(20_000, 20_000, NonNegativeValueEstimator), "fewer atoms"),
    "proto-value functions": (
        lambda: ProtoValueFunctions(line(10**5), n_components=1_001).fit(),
        "Lower n_components",
    ),
    "wavelet tree": (lambda: DiffusionWavelets(line(5_001)).fit(), "smaller graph"),
    "wavelet levels": (lambda: DiffusionWavelets(line(10), n_levels=41).fit(), "at most 40"),
    "transform": (
        lambda: ProtoValueFunctions(line(250)).fit().transform(np.zeros((2 * 10**6, 1), int)),
        "batches",
    ),
    "grid atoms": (lambda: GaussianGrid(10).fit(uniform(2, 12)), "Lower sides"),
    "vertices": (lambda: graph_from_transitions(moves([0], [10**9])), "consecutively"),
}


def wide_inputs():
    X = uniform(6, 40_000)
    model = SoSRegressor("rbf", alpha=1.0).fit(X, X[:, 0])
    assert model.function_.gradient(X).shape == X.shape


def outcome(job):
    with redirect_stdout(io.StringIO()) as progress:
        try:
            job()
        except Exception as error:
            refused = isinstance(error, ValueError)
            return {"refused": refused, "text": str(error), "log": progress.getvalue()}
    return None


def main():
    import resource

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + HEADROOM,) * 2)
    jobs = {name: job for name, (job, _) in REFUSED.items()}
    jobs |= {"cap": lambda: np.empty(HEADROOM // 4), "wide inputs": wide_inputs}
    print(json.dumps({name: outcome(job) for name, job in jobs.items()}))


def test_limits_under_a_memory_cap():
    # One test, so that parallel workers do not each repeat the run. Threads reserve memory.
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-P", __file__], env=environment, capture_output=True, timeout=300
    )
    assert result.returncode == 0, result.stderr.decode()
    outcomes = json.loads(result.stdout)
    assert "Unable to allocate" in outcomes.pop("cap")["text"]
    assert outcomes.pop("wide inputs") is None
    wrong = {
        name: got
        for name, got in outcomes.items()
        if not (got and got["refused"] and REFUSED[name][1] in got["text"] and not got["log"])
    }
    assert not wrong, json.dumps(wrong, indent=1)


if __name__ == "__main__":
    main()
