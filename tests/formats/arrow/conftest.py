from storage.fixtures import bucket, offline, server  # noqa: F401
from support.staging import own_cache_home  # noqa: F401
