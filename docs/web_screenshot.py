"""Makes docs/web.png: the page in the middle of the demo, at a desk and on a phone.

Run `python -m docs.web_screenshot`. It needs Chromium.
"""

import base64
from pathlib import Path

from cmux_team.demo.runner import demo_project, web_page
from tests.support.browser import PHONE, chromium

SIDE_BY_SIDE = """<body style="margin: 0; padding: 24px; display: flex; gap: 24px; background: #dfe1ec">
<style>img {{ height: 720px; box-shadow: 0 6px 24px #0003 }}</style>
<img src="{}" style="border-radius: 10px"><img src="{}" style="border-radius: 24px">"""


def picture(browser, url, **options):
    page = browser.new_page(device_scale_factor=1.5, **options)
    page.goto(url)
    page.get_by_role("button", name="Answer").wait_for(timeout=120_000)
    page.get_by_role("button", name="Approve").wait_for(timeout=120_000)
    page.locator("#landed .row").nth(1).wait_for(timeout=120_000)
    page.locator("#to-read").wait_for(timeout=120_000)
    page.locator("button:disabled").first.wait_for(state="detached")
    return f"data:image/png;base64,{base64.b64encode(page.screenshot()).decode()}"


if __name__ == "__main__":
    with demo_project(dashboard=False) as project, web_page(project) as url, chromium() as browser:
        project.create_tasks()
        desk = picture(browser, url, viewport={"width": 1120, "height": 800})
        phone = picture(browser, url, color_scheme="dark", **PHONE)
        page = browser.new_page(viewport={"width": 1413, "height": 768}, device_scale_factor=1.5)
        page.set_content(SIDE_BY_SIDE.format(desk, phone))
        page.screenshot(path=Path(__file__).with_name("web.png"))
