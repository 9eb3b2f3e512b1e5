"""Nothing that a person reads on the page is changed or cut."""

import time

from playwright.sync_api import expect

from cmux_team.actions.tasks import create_task
from cmux_team.model.permissions import PERSON
from cmux_team.model.profiles import Profile
from cmux_team.model.spend import UsageSnapshot, UsageWindow, account_key
from cmux_team.store.usage import write_usage
from tests.support.browser import press, visit
from tests.support.project import ACP_PROFILE
from tests.support.tracing import compact, record_request

TRICKY = r"Edit __init__.py,  2*3*4, C:\temp\_x and `date`"


def test_a_task_and_a_long_log_are_shown_as_they_are(project, open_page):
    create_task(project.team, PERSON, title="A task", body=f"{TRICKY}\n\n- {TRICKY}")
    project.write({f"{project.team.output('001')}/check-1.log": "The first line\n" + "filler\n" * 20_000})
    with open_page() as page:
        visit(page, "/tasks/1")
        assert page.locator("#body p").all_inner_texts() == [TRICKY, TRICKY]
        page.get_by_role("link", name="check-1.log").click()
        expect(page.locator(".terminal")).to_contain_text("This is the last 64 KB of 137 KB")
        page.get_by_role("link", name="Show more").click()
        expect(page.locator(".terminal")).to_contain_text("The first line")


def test_a_trace_shows_what_was_sent_and_opens_on_what_was_searched_for(project, open_page):
    project.task(ready=False)
    call = {"type": "tool_use", "id": "c", "name": "Put", "input": {"data": "x\n" * 2000 + "needle"}}
    turns = [
        ("user", f"# {TRICKY}"),
        ("assistant", [call]),
        ("user", [{"type": "tool_result", "tool_use_id": "c"}]),
    ]
    body = compact({"messages": [{"role": role, "content": content} for role, content in turns]})
    record_request(project.team, "001", request=body, status=502)
    with open_page() as page:
        visit(page, "/traces?q=NEEDLE")
        page.locator("#requests a:has(.dot.bad)").click()
        expect(page.locator("mark")).to_have_text("needle")
        expect(page.locator("mark")).to_be_in_viewport()
        expect(page.locator("#failure")).to_contain_text("status 502")
        expect(page.locator(".tool-result summary")).to_contain_text("of Put data: x")
        assert page.locator(".user pre").inner_text() == f"# {TRICKY}"
        project.start()
        expect(page.locator(".team")).to_contain_text("at work")
        project.close()
        expect(page.locator(".team")).to_contain_text("Stopped")
        expect(page.locator("mark")).to_be_visible()


def test_a_question_is_shown_once_with_its_summary_and_an_option_answers_it(project, open_page):
    output = r"## Summary\nBoth stores work.\n## Outcome\nBlocked: Which?\n\n1. Redis\n\n---\n\n2. SQLite\n"
    project.start().task(f"if first; then printf '{output}' > $OUTPUT; fi")
    with open_page() as page:
        text = page.locator(".need").inner_text()
        assert [text.count(words) for words in ("Both stores work.", "Which?", "Redis", "SQLite")] == [1] * 4
        visit(page, "/tasks")
        page.locator("#Questions a").click()
        assert page.locator("#story").inner_text().count("Redis") == 1
        page.get_by_label("Your answer").fill("In one file")
        press(page, "2. SQLite")
        expect(page.locator("#toast")).to_contain_text("answered")
    assert project.state("002")["journal"] == "2. SQLite\n\nIn one file"


def test_a_permission_request_shows_its_whole_command(project, open_page):
    command = f"echo  {'long ' * 80}; rm -rf build `date`"
    project.start(agents={"acp": ACP_PROFILE}, agent="acp").task(f"run {command}")
    with open_page() as page:
        assert page.locator(".need pre").inner_text().endswith(command)


def test_the_night_shows_how_much_of_a_subscription_is_used(project, open_page):
    project.configure(budget={"reserve_percent": 10})
    windows = [UsageWindow("5-hour", 93, time.time() + 600), UsageWindow("weekly", 41, time.time() + 9e4)]
    write_usage(project.team, UsageSnapshot(windows={account_key(Profile("claude")): windows}))
    with open_page() as page:
        visit(page, "/night")
        expect(page.locator("#quota")).to_contain_text("claude 5-hour: 93% used, resets at")
        expect(page.locator("#quota")).to_contain_text("The rest is your reserve")
