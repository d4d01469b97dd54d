from storage.fixtures import bucket, offline, server  # noqa: F401
