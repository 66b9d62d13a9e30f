"""The tuned algorithms behind the selectors. They use no convex solver.

Words that they share:

- The *active* atoms I are those whose correlations are held at their bounds, or at zero.
- An atom's *pivot* is its Schur complement against A[I, I]. It is zero if the active atoms span
  it. *To pivot* is to add or drop one atom.
- The *level* is the parameter of a curve of solutions: l1, except in `Shift`.
- A *pass* is one product with the whole dictionary, which is the cost that they try to save.
- A *sketch* is a sample of the dictionary's rows, from which to guess which atoms are alike.
"""
