from ..cache_fixtures import *  # noqa: F403
