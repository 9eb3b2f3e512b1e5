import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.browser import DESK, chromium, find_chromium, served_page
from tests.support.project import PATIENCE


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """One for each file. While it runs, Playwright's event loop would be in the way of other files' tests."""
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))  # it starts before any test has its own
        with chromium() as started:
            yield started


@pytest.fixture
def open_page(project, browser):
    @contextmanager
    def opened(device=DESK):
        errors = []
        with served_page(project) as server, browser.new_context(**device) as context:
            page = context.new_page()
            page.set_default_timeout(PATIENCE * 1000)
            page.on("pageerror", errors.append)
            page.on("console", lambda said: "Security Policy" in said.text and errors.append(said.text))
            page.server = server
            page.goto(server.url)
            page.locator("#main").wait_for()
            yield page
        assert errors == []

    return opened
