import pytest

from support import library


@pytest.fixture(scope="session")
def torch():
    return library("torch")


@pytest.fixture(scope="session")
def wrap(torch):
    return library("axisfold.torch").wrap
