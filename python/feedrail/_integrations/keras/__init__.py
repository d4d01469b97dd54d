"""Batches for Keras. Importing this package does not import Keras."""
