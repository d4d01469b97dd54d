"""Where a plan runs: on this machine, or on a Ray cluster."""
