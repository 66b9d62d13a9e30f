"""scikit-learn's kernels as features: landmarks, derivatives and integrals."""
