"""Choose a kernel and alpha for any task.

An estimator hands over what `task.py` defines. `stationary.py` tunes an RBF or Matérn kernel by
held-out loss, `table.py` tunes the table kernel, and `choice.py` picks between them. The table
kernel's terms are learned by their evidence, or marginal likelihood, in `table_kernel.py`.
"""
