"""Models, samples and policies. The public names are exported by `sparse_pe`."""
