"""The open CVXPY model."""

from posfn._program.model import SoSProgram

__all__ = ["SoSProgram"]
