"""Headless Chromium, and a running `cmux-team web`."""

import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

DESK = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium())


@contextmanager
def served_page(project, *options):
    """The server's process, with the link that it printed as `url`."""
    command = ["cmux-team", "web", "--port", "0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.root, **pipes) as server:
        try:
            server.url = server.stdout.readline().strip()
            server.origin = server.url.partition("/?")[0]
            assert server.url, server.stderr.read()
            yield server
        finally:
            server.terminate()
        assert "Traceback" not in (errors := server.stderr.read()), errors


def visit(page, path):
    """Open one of the pages, and wait until its script has fetched it."""
    page.goto(page.server.origin + path)
    page.locator("#main").wait_for()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
