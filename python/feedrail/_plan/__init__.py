"""The plan that a dataset holds, and the rank at which it runs."""
