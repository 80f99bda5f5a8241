from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from causalcheck.engine import Model

import planted
import tiny
from oracle import Oracle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--public-data", type=Path, help="the folder that holds wmt24pp/")
    parser.addoption("--full-calibration", action="store_true", help="10,000 resamples throughout")


@pytest.fixture(scope="session")
def wmt24pp(request):
    folder = request.config.getoption("public_data")
    if folder is None:
        pytest.skip("needs the WMT24++ files: pass --public-data=DIR")
    return folder.resolve() / "wmt24pp"


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return cache(lambda name: tiny.save_model(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def pair_of(folder_of):
    """The engine and the oracle on a tiny model of the given architecture."""
    return cache(lambda name: (Model.load(folder_of(name), "float32"), Oracle(folder_of(name))))


@pytest.fixture(scope="session")
def model(pair_of):
    return pair_of("llama")[0]


@pytest.fixture(scope="session")
def oracle(pair_of):
    return pair_of("llama")[1]


@pytest.fixture(scope="session")
def planted_study(tmp_path_factory):
    return planted.save_study(tmp_path_factory.mktemp("planted"))
