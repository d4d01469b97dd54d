"""Batches as JAX arrays. Importing this package does not import JAX."""
