"""The estimators that take a table and a target, and what every estimator shares."""
