from tests.e2e.replicas.conftest import postgres, redis  # noqa: F401
