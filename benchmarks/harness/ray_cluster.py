"""A local cluster for Ray Data, which starts on import."""

import logging
import os

import ray

ray.init(
    address="local",
    num_cpus=len(os.sched_getaffinity(0)),
    include_dashboard=False,
    log_to_driver=False,
    logging_level=logging.ERROR,
)
ray.data.DataContext.get_current().enable_progress_bars = False
