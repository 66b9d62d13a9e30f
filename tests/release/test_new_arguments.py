"""An estimator pickled before an argument existed gains it, at its default."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import posfn
import sparse_pe
from posfn import SoSRegressor


class LaterRegressor(SoSRegressor):
    def __init__(self, kernel="auto", *, alpha="auto", added="default"):
        super().__init__(kernel, alpha=alpha)
        self.added = added


class LaterRelease(pickle.Unpickler):
    def find_class(self, module, name):
        return LaterRegressor if name == "SoSRegressor" else super().find_class(module, name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_an_old_pickle_gains_a_new_argument_and_keeps_its_own():
    path = Path(__file__).parent / "format_1" / "pickles" / "SoSRegressor-fixed.pickle"
    with path.open("rb") as file:
        later = LaterRelease(file).load()
    assert repr(later) == "LaterRegressor(alpha=0.1, kernel=RBF(length_scale=1))"
    assert clone(later).get_params()["added"] == "default"
    X = [[0.2, 0.7]]
    np.testing.assert_array_equal(later.predict(X), pickle.loads(path.read_bytes()).predict(X))


def test_both_packages_report_one_version_later_than_the_stored_release():
    assert sparse_pe.__version__ == posfn.__version__
    assert tuple(map(int, posfn.__version__.split(".")[:2])) > (0, 1)
