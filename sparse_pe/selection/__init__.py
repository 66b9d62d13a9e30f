"""Sparse selection on a correlation c(w) = b - Aw, and validation of its paths."""

from sparse_pe.selection._lasso import LARS, Lasso
from sparse_pe.selection._problem import LinearProblem
from sparse_pe.selection._pursuits import MP, OMP, ORMP
from sparse_pe.selection._results import Selection, SolutionPath

__all__ = ["LARS", "MP", "OMP", "ORMP", "Lasso", "LinearProblem", "Selection", "SolutionPath"]
