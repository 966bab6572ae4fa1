from tests.store.databases import new_database, pytest_pyfunc_call

__all__ = ["new_database", "pytest_pyfunc_call"]
