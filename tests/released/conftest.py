from tests.plant.conftest import webhook  # noqa: F401
