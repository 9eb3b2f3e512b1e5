"""Nothing that a person writes on the page is lost, or goes to other work than they saw."""

from playwright.sync_api import expect

from cmux_team.actions.tasks import update_tasks
from cmux_team.model.permissions import PERSON
from tests.support.browser import PHONE, press, visit
from tests.support.messages_api import write

NUMBERS = "".join(f"line {number}\n" for number in range(1, 31))


def comment(page, path, line, text):
    page.locator(f'[data-path="{path}"] [data-line="{line}"] > i').click()
    page.keyboard.type(text)


def test_comments_outlast_a_newer_base_a_rename_and_a_reload_with_their_code(project, open_page):
    project.commit({"kept.txt": NUMBERS, "old.txt": NUMBERS.upper()})
    project.start(approve=True).task("""
        first || { echo $LAUNCH > more.txt; exit; }
        sed -i 's/^line 20/twenty/' kept.txt; git mv old.txt new.txt; sed -i /20/d new.txt
    """)
    project.attention("approval")
    with open_page() as page:
        visit(page, "/tasks/1/diff")
        expect(page.locator("#concerns")).to_contain_text("It is ready to land")
        comment(page, "kept.txt", 20, "Why a word?")
        comment(page, "new.txt", -20, "Keep this")
        page.get_by_label("What should change?").fill("Nearly")
        project.commit({"kept.txt": "one more\n" * 5 + NUMBERS})
        project.run("restart-task", 1)
        project.attention("approval")

        page.get_by_role("link", name="Load it again").click()
        expect(page.locator("#earlier-comments")).to_contain_text("kept.txt:20  twenty")
        expect(page.get_by_label("Comment on kept.txt:20")).to_have_value("Why a word?")
        expect(page.get_by_label("What should change?")).to_have_value("Nearly")
        press(page, "Request changes")
        expect(page.locator("#toast")).to_contain_text("sent back")
    told = project.until(lambda: project.prompts("001-implementer")[2:])[0]
    assert "> 20 | twenty\n  21 | line 21\n  22 | line 22\n```\n\nWhy a word?" in told
    assert "> 20 | LINE 20\n  21 | LINE 21\n  22 | LINE 22\n```\n\nKeep this" in told


def test_an_abandoned_edit_is_marked_and_cannot_overwrite_a_newer_one_unseen(project, open_page):
    project.task(title="First", ready=False)
    with open_page() as page:
        visit(page, "/tasks/1/edit")
        expect(page.locator("#unsaved")).to_be_hidden()
        page.get_by_label("What to do").fill("My text")
        page.get_by_role("link", name="Back").click()
        update_tasks(project.team, PERSON, ["001"], body="Their text")
        page.get_by_role("link", name="Edit").click()
        expect(page.locator("#unsaved")).to_be_visible()
        expect(page.get_by_label("What to do")).to_have_value("My text")
        press(page, "Save")
        expect(page.locator("#toast")).to_contain_text("Not saved")
        expect(page.locator("#conflict pre")).to_be_visible()
        expect(page.locator("#conflict pre")).to_have_text("Their text")
        press(page, "Replace it with my version")
        expect(page.locator("#body p")).to_have_text("My text")

        page.get_by_role("link", name="Edit").click()
        page.get_by_label("Title").fill("A mistake")
        expect(page.locator("#conflict")).to_be_hidden()
        press(page, "Discard them")
        expect(page.get_by_label("Title")).to_have_value("First")


def test_a_diff_of_work_in_progress_says_when_it_is_stale_and_a_comment_clears_the_bar(project, open_page):
    project.start(approve=True).task("seq 10 > work; gate more; seq 90 > work")
    project.reached("more")
    with open_page(PHONE) as page:
        visit(page, "/tasks/1/diff")
        expect(page.locator(".line.added")).to_have_count(10)
        project.open_gate("more")
        expect(page.locator("#review")).to_be_visible()
        page.get_by_role("link", name="Load it again").click()
        expect(page.locator(".line.added")).to_have_count(90)

        bar = page.locator("#review").bounding_box()
        page.touchscreen.tap(30, bar["y"] - 12)
        box = page.locator(".chunk textarea").bounding_box()
        assert box["y"] + box["height"] < page.locator("#review").bounding_box()["y"]


def test_a_card_keeps_the_diff_that_was_shown_and_the_next_approve_cannot_be_hit(project, open_page):
    project.start(approve=True)
    for name in "ab":
        project.task(f"echo $LAUNCH > {name}")
    project.until(lambda: len(project.status()["attention"]) == 2)
    with open_page() as page:
        first = page.locator(".need").first
        page.route("**/", lambda route: route.abort())  # as if the phone were asleep
        project.run("approve-task", 1, "--reject", "Again")
        project.until(lambda: project.prompts("001-implementer")[1:] and project.status()["attention"][1:])
        page.unroute("**/")
        project.task(ready=False)
        expect(first.get_by_text("The work has changed")).to_be_visible()
        expect(first.locator(".line.added code")).to_have_text("1")
        expect(first.get_by_role("button", name="Approve")).to_be_hidden()
        press(page, "Show the new diff")
        expect(first.locator(".line.added code")).to_have_text("2")

        page.clock.install()
        first.get_by_role("button", name="Approve").hover()
        expect(first.get_by_role("button", name="Approve")).to_be_enabled()
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 2)
        first.get_by_role("button", name="Approve").click()
        expect(page.locator(".need")).to_have_count(1)
        expect(page.get_by_role("button", name="Approve")).to_be_disabled()
        page.clock.resume()
        expect(page.get_by_role("button", name="Approve")).to_be_enabled()


def test_an_answer_and_a_line_comment_reach_a_live_claude_code(project, claude, open_page):
    def finish(outcome):
        return [write(".team/output/implementer.md", f"## Outcome\n{outcome}\n"), "Over to you."]

    claude.scripts["implementer"] = [
        *finish("Blocked: Which drink?\n\n1. Tea\n2. Coffee"),
        write("drink.txt", "coffee\n"),
        *finish("Done"),
        write("drink.txt", "strong coffee\n"),
        *finish("Done"),
    ]
    project.start(approve=True).task()
    with open_page() as page:
        page.get_by_label("Your answer").fill(r"From C:\temp\_x, at `date`")
        press(page, "2. Coffee")
        page.locator(".need .file-name").click()
        comment(page, "drink.txt", 1, "Make it __strong__")
        press(page, "Request changes")
        expect(page.locator(".need .line.added")).to_contain_text("strong coffee")
        press(page, "Approve")
        expect(page.locator(".heading .state")).to_have_text("landed")
    news = "\n".join(turn.news for turn in claude.heard("implementer"))
    assert "2. Coffee\n\nFrom C:\\temp\\_x, at `date`" in news
    assert "> 1 | coffee\n```\n\nMake it __strong__" in news
    assert project.git("show", "HEAD:drink.txt") == "strong coffee"
