"""The convex programs that give each estimator its guarantee, and how they are tuned."""
