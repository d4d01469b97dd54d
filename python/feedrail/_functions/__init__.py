"""A user's function: its options, where it runs, and the calls to it."""
