"""Pickles name these classes and attributes. Changing one needs a migration."""

import io
import pickle

import numpy as np
from sklearn.gaussian_process.kernels import RBF

from posfn import SoSDensity, SoSQuantileRegressor, SoSRegressor
from sparse_pe import LSPI, NonNegativeValueEstimator, SoSValueEstimator, ValueEstimator, domains
from sparse_pe import selection as selectors
from sparse_pe.dictionaries import DiffusionWavelets, NeighborGraph, ProtoValueFunctions

LAYOUT = {
    "posfn._density.SoSDensity": (
        "_members _tail_share _tails alpha_ certificate_ kernel_ n_features_in_ n_iter_ support_"
    ),
    "posfn._features.KernelFeatures": "intercept kernel landmarks whitening",
    "posfn._function.SoSFunction": "_features factor offset",
    "posfn._gaussian_squares.Bumps": "centres constant scales",
    "posfn._gaussian_squares.GaussianSquares": "bumps factor support",
    "posfn._quantiles.SoSQuantileRegressor": (
        "_factors _features _near_floor _residual_weights _residuals alpha_ certificate_ "
        "functions_ kernel_ n_features_in_ n_iter_ quantiles_"
    ),
    "posfn._regression.SoSRegressor": (
        "alpha_ certificate_ delta_ dual_coef_ function_ kernel_ n_features_in_ n_iter_"
    ),
    "posfn._solvers.certificate.Certificate": "converged gap n_iter objective solver",
    "posfn._tails.CauchyTails": "centres scales support",
    "sparse_pe._estimator.ValueEstimator": (
        "_discount _predicts_actions _state_shape certificate_ coef_ dictionary_ history_ "
        "n_iter_ stop_reason_ support_"
    ),
    "sparse_pe._lspi.LSPI": "estimator_ history_ iteration_ n_iter_ stop_reason_",
    "sparse_pe._nonnegative.NonNegativeValueEstimator": (
        "_bound _discount _predicts_actions _state_shape certificate_ coef_ dictionary_ n_iter_"
        " n_states_ support_"
    ),
    "sparse_pe._schemes.Iteration": "bellman_error coef",
    "sparse_pe._sos.SoSValueEstimator": (
        "_bound _discount _predicts_actions _state_shape alpha_ certificate_ dictionary_ "
        "factor_ n_iter_ support_"
    ),
    "sparse_pe.dictionaries._neighbors.NeighborGraph": (
        "_centre _n_neighbors _reach _stretch _tree vertices weights"
    ),
    "sparse_pe.dictionaries._proto.ProtoValueFunctions": "_neighbors atoms_ eigenvalues_",
    "sparse_pe.dictionaries._wavelets.DiffusionWavelets": (
        "_neighbors atoms_ levels_ scaling_functions_ wavelets_"
    ),
    "sparse_pe.selection._dantzig.DantzigLSTD": "",
    "sparse_pe.selection._lasso.LARS": "",
    "sparse_pe.selection._lasso.Lasso": "",
    "sparse_pe.selection._projected.ProjectedResidualLasso": "",
    "sparse_pe.selection._pursuits.MP": "",
    "sparse_pe.selection._pursuits.OMP": "",
    "sparse_pe.selection._pursuits.ORMP": "",
}


def fitted_estimators():
    X = np.linspace(0, 1, 12)[:, None]
    y, fixed = 1 + X[:, 0] ** 2, {"kernel": RBF(1.0), "alpha": 0.1}
    chain = domains.chain(4)
    process, atoms = chain.reward_process([0] * 4), ProtoValueFunctions(np.ones((4, 4)))
    names = ("MP", "OMP", "ORMP", "LARS", "Lasso", "DantzigLSTD", "ProjectedResidualLasso")
    return [
        SoSRegressor(**fixed).fit(X, y),
        SoSQuantileRegressor(**fixed).fit(X, y),
        SoSDensity(**fixed).fit(X),
        LSPI(ValueEstimator(atoms, discount=0.5)).fit(chain),
        SoSValueEstimator(RBF(1.0), discount=0.5, criterion="br", alpha=0.1).fit(process),
        NonNegativeValueEstimator(atoms, discount=0.5).fit(process),
        DiffusionWavelets(NeighborGraph(X), n_levels=2).fit(),
        *(getattr(selectors, name)() for name in names),
    ]


def pickled_layout(value):
    """Map each of our classes in the pickle of `value` to its attributes, less its parameters."""
    layout = {}

    class Recorder(pickle.Pickler):
        def reducer_override(self, obj):
            kind = type(obj)
            if kind.__module__.startswith(("posfn", "sparse_pe")):
                names = set(vars(obj)) - set(obj.get_params() if hasattr(obj, "get_params") else ())
                layout.setdefault(f"{kind.__module__}.{kind.__name__}", set()).update(names)
            return NotImplemented

    Recorder(io.BytesIO()).dump(value)
    return layout


def test_pickled_classes_and_attributes_stay_where_they_are():
    assert pickled_layout(fitted_estimators()) == {
        name: set(attributes.split()) for name, attributes in LAYOUT.items()
    }
