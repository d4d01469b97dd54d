"""A benchmark is a folder: `run.py` measures, `data.py` makes the rows, `with_*.py` are contenders.

Run one from the checkout's root, as in `python -m benchmarks.zarr.run`. This folder itself must
stay off `sys.path`, where its `ray`, `xgboost` and `zarr` would hide the real packages.
"""
