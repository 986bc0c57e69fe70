import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from servers import Scripted, serve
from support import ENCODER, MODEL, Project

import circles
from circles.cli import main
from circles.datasets import sources
from circles.models.providers import providers
from circles.storage import secrets


@pytest.fixture(scope="session")
def assets():
    if not (folder := os.environ.get("CIRCLES_TEST_ASSETS")):
        pytest.skip("CIRCLES_TEST_ASSETS does not name the folder of real data samples and reference results")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_provider_variables(monkeypatch):
    for provider in providers().values():
        for variable in filter(None, (provider.address_env, provider.api_key_env)):
            monkeypatch.delenv(variable, raising=False)


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests():
    before = set(os.environ)
    yield
    for name in [name for name in os.environ.keys() - before if name.startswith(secrets.PREFIX)]:
        del os.environ[name]


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """A `data_dir` with the demo's birds, which take seconds to draw."""
    folder = tmp_path_factory.mktemp("drawn")
    sources.fetch(folder / "drawn-birds")
    return str(folder)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def scripted():
    with ExitStack() as running:

        def start(script):
            server = Scripted(script)
            server.address = running.enter_context(serve(server.respond))
            return server

        yield start


@pytest.fixture
def answerer():
    def make(data="photos/", method="circles", model=MODEL, **settings):
        return circles.Answerer(data, model, method, **{"encoder": ENCODER, "shots": 4} | settings)

    return make


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        found = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert found == status, printed.out + printed.err
        return printed

    return run


@pytest.fixture
def browser():
    """Opens a file at a phone's width. The page may raise no error, fetch nothing and run no user's text."""
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 380, "height": 700})
        troubles = []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or troubles.append(request.url),
        )
        yield lambda file: page.goto(file.absolute().as_uri()) and page
        assert troubles == [] and page.evaluate("window.hacked") is None
