"""The page in headless Chromium, at a desk and on a phone."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.browser import DESK, PHONE, press, visit
from tests.support.project import ACP_PROFILE

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
BLOCKED = "printf '## Outcome\\nBlocked: Tea or coffee?\\n' > $OUTPUT"


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")


@pytest.mark.parametrize("device", [pytest.param(DESK, marks=pytest.mark.slow), PHONE], ids=["desk", "phone"])
@pytest.mark.end_to_end
def test_a_task_is_created_answered_sent_back_approved_and_reverted(project, open_page, device):
    script = f"""$ if first; then {BLOCKED}; exit; fi
$ heard Tea, && echo tea > drink
$ heard 'Make it strong' && heard '> 1 | tea' && echo strong tea > drink
$ printf '## Outcome\\nDone\\n' > $OUTPUT"""
    project.start(approve=True, check="echo all good")
    with open_page(device) as page:
        expect(page.get_by_text("Nothing needs you")).to_be_visible()
        page.get_by_role("link", name="New task").click()
        page.get_by_label("Title").fill("Make a drink")
        page.get_by_label("What to do").fill(script)
        page.get_by_label("Lead").select_option("implementer")
        press(page, "Create and start")
        expect(page.locator("h1")).to_have_text("001 Make a drink")

        page.get_by_role("link", name="Needs you").click()
        expect(page.locator(".need")).to_contain_text("Tea or coffee?")
        page.get_by_label("Your answer").fill("Tea, please")
        press(page, "Answer")

        page.locator(".need .file-name").click()
        page.locator(".line.added > i").click()
        page.get_by_label("Comment on line 1").fill("Make it strong")
        assert fits_the_screen(page)
        press(page, "Request changes")

        expect(page.locator(".need .line.added")).to_contain_text("strong tea")
        press(page, "Approve")
        expect(page.locator(".heading .state")).to_have_text("landed")
        assert project.git("show", "HEAD:drink") == "strong tea"
        page.locator("#gates").get_by_role("link").click()
        expect(page.locator(".terminal")).to_contain_text("all good")

        page.go_back()
        page.get_by_text("Revert…").click()
        press(page, "Revert task 001")
        press(page, "Approve")
        expect(page.locator(".heading .state")).to_have_text("landed")
        assert not (project.root / "drink").exists()
        for path in ("/tasks", "/tasks/graph", "/night", "/traces"):
            visit(page, path)
            assert fits_the_screen(page)


@pytest.mark.end_to_end
def test_an_approval_is_for_the_change_that_the_page_showed(project, open_page):
    project.start(approve=True).task("echo $LAUNCH > work")
    project.attention("approval")
    with open_page() as page:
        visit(page, "/tasks/1/diff")
        project.run("approve-task", "1", "--reject", "Again")
        project.until(lambda: len(project.prompts("001-implementer")) == 2 and project.status()["attention"])
        expect(page.locator("#outdated")).to_be_visible()
        expect(page.locator(".line.added code")).to_have_text("1")
        press(page, "Approve")
        expect(page.locator("#toast")).to_contain_text("has changed since")
    assert project.landed() == []


@pytest.mark.end_to_end
def test_markup_in_a_title_an_output_a_file_name_a_diff_and_a_log_is_text(project, open_page):
    name = MARKUP.replace("/", "") + ".py"
    script = f"echo 'x = \"{MARKUP}\"' > '{name}'; printf '## Summary\\n{MARKUP} [a](b)\\n' > $OUTPUT"
    project.start(approve=True, check=f"echo '{MARKUP}'").task(f"{script}; echo '{MARKUP}'", title=MARKUP)
    project.task("", "--depends-on", "1")
    project.attention("approval")
    with open_page() as page:
        for path in (
            "",
            "tasks",
            "tasks/graph",
            "night",
            *(f"tasks/1{more}" for more in ("", "/diff", "/logs/check-1.log")),
        ):
            visit(page, f"/{path}")
            assert MARKUP in page.locator("main").text_content(), path
            assert page.locator("main img, main b:not([class]), main a[href=b]").count() == 0, path
        visit(page, "/tasks/1/diff")
        expect(page.locator("summary code")).to_have_text(name)


def test_typed_text_outlives_updates_a_reload_its_card_and_the_server(project, open_page):
    project.start().task(BLOCKED)
    with open_page() as page:
        box = page.locator("#answer-002 textarea")
        box.press_sequentially("Half an")
        project.task(BLOCKED, "--priority", "high")  # its card comes first
        expect(page.locator(".need")).to_have_count(2)
        page.keyboard.type(" answer")
        page.reload()
        expect(box).to_have_value("Half an answer")

        project.run("delete-task", "1")
        project.run("delete-task", "2", code=None)
        expect(page.locator(".gone textarea")).to_have_value("Half an answer")
        page.server.terminate()
        expect(page.get_by_role("alert")).to_contain_text("The connection is lost")


def test_with_the_team_stopped_a_backlog_is_searched_edited_and_made_ready_by_keyboard(project, open_page):
    for title in ("Paint the door", "Fix the roof"):
        project.task(title=title, ready=False)
    with open_page() as page:
        expect(page.locator("#stopped")).to_be_visible()
        page.keyboard.press("2")
        expect(page.locator("a.row")).to_have_count(2)
        page.keyboard.type("/roof")
        expect(page.locator("a.row")).to_have_count(1)
        for key in ("Escape", "j", "Enter"):
            page.keyboard.press(key)
        page.get_by_role("link", name="Edit").click()
        page.get_by_label("Title").fill("Fix the whole roof")
        page.get_by_label("After").fill("1")
        page.keyboard.press("Control+Enter")
        press(page, "Make ready")
        press(page, "Pause")
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        expect(page.locator(".heading .state")).to_have_text("needs you")  # task 1 is still a draft
    task = project.json("show-task", "2")
    assert (task["title"], task["depends_on"]) == ("Fix the whole roof", ["001"])


@pytest.mark.slow
def test_a_large_file_is_folded_until_it_is_opened(project, open_page):
    project.start().wait(project.task("seq 3000 > large.txt"))
    with open_page() as page:
        visit(page, "/tasks/1/diff")
        assert page.locator(".line").count() == 0
        page.locator("summary").click()
        page.locator('[data-line="7"] > i').click()
        page.keyboard.type("Not seven")
        press(page, "Start a follow-up")
        expect(page.locator("#body")).to_contain_text("large.txt:7")


def test_a_permission_request_is_answered_and_its_agent_watched_and_messaged(project, open_page):
    project.start(agents={"acp": ACP_PROFILE}, agent="acp").task("run echo allowed\nsay Waiting")
    with open_page(PHONE) as page:
        expect(page.locator(".need")).to_contain_text("echo allowed")
        page.locator(".need a").click()
        press(page, "Allow once")
        expect(page.locator(".terminal")).to_contain_text("allowed\nWaiting")
        page.get_by_label("Message 001-implementer").fill("$ say Heard you")
        press(page, "Send")
        expect(page.locator(".terminal")).to_contain_text("$ say Heard you\nHeard you")


class DevelopmentServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard += f"{self.path}\n{self.headers}"
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_a_server_on_another_port_of_the_host_gets_nothing_that_opens_the_page(project, open_page):
    project.task(title="A secret plan", ready=False)
    with open_page() as page, HTTPServer(("127.0.0.1", 0), DevelopmentServer) as other:
        other.heard = ""
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        assert "token" not in page.url
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
        assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
        assert page.context.cookies() == []
        assert page.server.url.partition("token=")[2] not in other.heard

        # A notification's link has no token, and a link with a wrong one does not sign anyone out.
        for path in ("/tasks/1", "/tasks/1?token=wrong"):
            visit(page, path)
            expect(page.locator("h1")).to_have_text("001 A secret plan")
        page.evaluate("localStorage.clear()")
        page.reload()
        expect(page.locator("#error")).to_contain_text("Open the link")
