"""Every picture and figure on the page is true."""

import time
from datetime import date, datetime

from playwright.sync_api import expect

from cmux_team.model.task import Status, Task
from cmux_team.store.services import page_link, published_address
from cmux_team.store.task_sync import edit_tasks
from tests.support.browser import PHONE, visit
from tests.support.tracing import record_request

BLOCKED = "printf '## Outcome\\nBlocked: Tea or coffee?\\n' > $OUTPUT"


def file_tasks(project, needs):
    """`needs` has, for each task in turn, the numbers of those that it depends on."""
    with edit_tasks(project.team) as store:
        for number, others in enumerate(needs, 1):
            task = Task(title=f"Step {number}", depends_on=tuple(f"{other:03}" for other in others))
            store.add(task, "", Status.DRAFT)


def drawn(page):
    page.locator(".node").first.wait_for()
    return sorted(map(int, page.locator(".node .id").all_inner_texts()))


def test_a_large_graph_opens_on_one_chain_and_a_task_names_its_neighbours(project, open_page):
    file_tasks(project, [[] if number % 10 == 1 else [number - 1] for number in range(1, 301)])
    with open_page(PHONE) as page:
        visit(page, "/tasks/graph")
        assert drawn(page) == list(range(1, 11))
        page.get_by_role("link", name="Show all 300 tasks").click()
        expect(page.locator(".node")).to_have_count(300)

        visit(page, "/tasks/295")
        expect(page.locator("#waits-for .row")).to_have_text("294 Step 294 draft")
        expect(page.locator("#holds-up .row")).to_have_text("296 Step 296 draft")
        page.get_by_text("Delete…").click()
        expect(page.locator(".confirm[open]")).to_contain_text("until you edit them: 296 Step 296.")
        page.get_by_role("link", name="Show its chain").first.click()
        assert drawn(page) == list(range(291, 301))
        expect(page.get_by_role("link", name="295 Step 295")).to_be_in_viewport()
    assert "296 Step 296" in project.run("delete-task", 295).stderr


def test_a_search_finds_the_states_that_the_list_shows_and_an_id(project, open_page):
    file_tasks(project, [[]] * 12)
    with edit_tasks(project.team) as store:
        store.move(store["003"], Status.ABORTED, by="")
        store["003"].failed = True
    with open_page() as page:
        visit(page, "/tasks")
        for words, found in (("#2", "002"), ("FAILED", "003")):
            page.get_by_label("Search tasks").fill(words)
            expect(page.locator("a.row .id")).to_have_text([found])


def test_the_cost_of_the_night_is_the_reports_and_is_not_made_up_without_tracing(project, open_page):
    project.task(ready=False)
    project.configure(budget={"day_usd": 50})
    with open_page() as page:
        visit(page, "/night")
        expect(page.locator("#cost")).to_contain_text("Tracing is off")
        assert "$" not in page.locator("#cost").inner_text()

        midnight = datetime.combine(date.today(), datetime.min.time()).timestamp()
        project.write({project.team.run / "visit.json": f'{{"since": 0, "last_look": {midnight - 7200}}}'})
        for moment, usd in ((midnight - 9000, 100), (midnight - 3600, 6), (time.time(), 1.5)):
            record_request(project.team, "001", moment, cost_usd=usd)
        project.configure(trace={})
        visit(page, "/night")
        expect(page.locator("#cost strong")).to_have_text("$7.50")
        expect(page.locator("#cost-task .aside")).to_have_text("$7.50")
    assert "Spent $7.50" in project.arrange("report")


def test_the_night_marks_a_failure_and_a_stopped_team_keeps_its_waits(project, open_page):
    project.start(max_attempts=1).task(BLOCKED)
    project.attention("blocker")
    project.task("exit 1")
    with open_page() as page:
        visit(page, "/night")
        expect(page.locator("#span-003-1 .tag")).to_have_text("failed")
        row = page.locator("#span-001-1")
        project.until(lambda: page.reload() and "Waited" in row.inner_text())
        project.close()
        visit(page, "/night")
        expect(row).to_contain_text("for the answer to blocker 002")


def test_a_notification_links_to_a_page_that_is_still_served(project):
    with published_address(project.team, "http://first"):
        with published_address(project.team, "http://second"):
            assert page_link(project.team, "001") == "http://second/tasks/001"
        assert page_link(project.team, "001") == "http://first/tasks/001"
    assert page_link(project.team, "001") is None
