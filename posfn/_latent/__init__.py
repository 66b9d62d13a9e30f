"""The latent model: a sum of terms with a Gaussian prior, under a likelihood."""
