"""From data to Bellman equations, and from those to the problems that are solved.

The words of this package, in the order in which a fit meets them:

- The *points* are the distinct states of the data, and the *basis* holds the atoms' values there.
- A function's values are *stacked*: one *block* of points an action, or one in all for V.
- The *rows* are the Bellman equations of the stacked values. A log's equal steps share one.
- The *steps* are a log's own transitions, in order. A model has none.
- The *target* is the policy to evaluate, where that is not the one that made the log.
- The *design* is the basis put into the rows, so that the unknowns are weights. To *pose* a
  criterion is to turn the design into its `LinearProblem`.
"""
