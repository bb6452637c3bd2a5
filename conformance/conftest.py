import llama_cpp
import pytest


@pytest.fixture
def needs_llama_cpp(request: pytest.FixtureRequest) -> None:
    try:
        llama_cpp.require()
    except llama_cpp.NotInstalled as error:
        pytest.skip(f"{request.path.name} is NOT compared with llama.cpp: {error}")
