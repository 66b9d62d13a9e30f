"""The convex solver layer. It knows neither kernels nor Markov decision processes."""
