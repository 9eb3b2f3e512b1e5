"""Stepping through the landings to read."""

from playwright.sync_api import expect

from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.views.report import build_report
from tests.support.browser import PHONE, press


def test_the_landings_are_read_in_the_reports_order_and_marked_followed_up_or_reverted(project, open_page):
    project.start()
    for name in "abcd":
        project.task(f"echo {name} > {name}.txt", title=f"Write {name}")
    project.wait()
    project.close()
    with edit_tasks(project.team) as store:
        for task_id, count in {"001": 1, "002": 3, "004": 2}.items():
            store[task_id].flags = ("it deleted a file", "it changed the CI", "it has caveats")[:count]
    first, *_ = to_read = build_report(project.team, 0).to_read
    with open_page(PHONE) as page:
        expect(page.locator("#to-read .id")).to_have_text([task.id for task in to_read])
        expect(page.locator("#landed .id")).to_have_text(["003"])
        page.get_by_role("link", name="Read 3 landings").click()
        expect(page.locator("#steps")).to_contain_text("1 of 3")
        expect(page.locator("#evidence")).to_contain_text(first.second_look)
        expect(page.locator("#evidence")).to_contain_text(first.facts)
        page.locator(".line.added > i").click()
        page.keyboard.type("Why b?")
        press(page, "Mark as read")
        expect(page.locator("#toast")).to_contain_text("would not send what you wrote")
        press(page, "Start a follow-up")

        expect(page.locator("h1")).to_have_text("004 Write d")
        page.get_by_text("Revert…").click()
        press(page, "Revert task 004")
        expect(page.locator("h1")).to_have_text("001 Write a")
        press(page, "Mark as read")
        expect(page.get_by_text("Nothing needs you")).to_be_visible()
    store = read_tasks(project.team)
    assert "> 1 | b\n```\n\nWhy b?" in store.file(store["005"]).body
    assert store["006"].premade.reverts == "004"
    assert build_report(project.team, 0).to_read == []
