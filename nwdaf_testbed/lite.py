"""The lite install: the same code with only the packages that the NRF and `conform` need."""

from importlib.metadata import version


def is_lite() -> bool:
    return version("nwdaf-fl").endswith("+lite")


def missing_from_lite(error: ModuleNotFoundError) -> str:
    """Say what to install. In a full install a missing module is a fault, and is raised again."""
    if not is_lite():
        raise error
    return f"the lite install has no {error.name}: run pip install 'nwdaf-fl[full]'"
