import pytest


@pytest.fixture(params=["interpreter", "cpu", "cuda:0"])
def engine(request):
    return request.getfixturevalue("cuda") if request.param == "cuda:0" else request.param
