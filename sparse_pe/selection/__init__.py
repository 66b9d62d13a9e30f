"""Sparse selection on a correlation c(w) = b - Aw, and validation of its paths."""

from sparse_pe.selection._base import Selector
from sparse_pe.selection._checking.estimators import validate_estimator
from sparse_pe.selection._checking.glmnet import validate_glmnet
from sparse_pe.selection._checking.validate import validate_path
from sparse_pe.selection._dantzig import DantzigLSTD
from sparse_pe.selection._lasso import LARS, Lasso
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._projected import ProjectedResidualLasso
from sparse_pe.selection._pursuits import MP, OMP, ORMP
from sparse_pe.selection._report import PathReport
from sparse_pe.selection._results import Selection, SolutionPath

__all__ = [
    "LARS",
    "MP",
    "OMP",
    "ORMP",
    "DantzigLSTD",
    "Lasso",
    "LinearProblem",
    "PathReport",
    "ProjectedResidualLasso",
    "Selection",
    "Selector",
    "SolutionPath",
    "validate_estimator",
    "validate_glmnet",
    "validate_path",
]
