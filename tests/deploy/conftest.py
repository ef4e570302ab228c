from tests.replicas.conftest import postgres, redis  # noqa: F401
