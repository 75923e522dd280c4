import pytest

from tests.support import browsing


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return browsing.sample_story().store(tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="module")
def url(sample):
    with browsing.serving(sample) as address:
        yield address


# Playwright keeps an event loop running in this thread, so it must not outlive the module.
@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as running:
        yield running


@pytest.fixture
def problems():
    """Console errors, exceptions and dialogs. A test that expects one takes it out."""
    seen = []
    yield seen
    assert seen == []


@pytest.fixture
def page(browser, problems):
    with browser.new_context(viewport={"width": 1400, "height": 860}) as context:
        tab = context.new_page()
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("pageerror", lambda error: problems.append(str(error)))
        tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        yield tab
