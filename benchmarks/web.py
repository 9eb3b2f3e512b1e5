"""The web page in headless Chromium, with 1,000 tasks and a diff of 10,000 lines."""

import statistics
from functools import partial

from benchmarks.load import file_tasks
from benchmarks.scratch import scratch_project
from benchmarks.timing import seconds
from cmux_team.actions.tasks import update_tasks
from cmux_team.model.permissions import PERSON
from tests.support.browser import DESK, chromium, served_page, visit

RUNS = 9
WRITE_CODE = (
    """for n in $(seq 20); do seq 500 | sed 's/.*/total_& = add(&, "text")  # a note/' > part$n.py; done"""
)
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def median(action):
    return statistics.median(seconds(action) for _ in range(RUNS))


def measure():
    with scratch_project() as project, served_page(project) as server, chromium() as browser:
        file_tasks(project, 1000, "true", "draft")
        task = project.start(approve=True).task(WRITE_CODE)
        project.attention("approval")
        page = browser.new_page(**DESK)
        page.server, headers = server, {"X-Team-Token": server.url.partition("token=")[2]}
        visit(page, server.url.removeprefix(server.origin))

        def answer(path):
            return median(partial(page.request.get, server.origin + path, headers=headers))

        def opening(path):
            return median(lambda: (visit(page, path), page.evaluate(PAINTED)))

        def change_shows(number):
            update_tasks(project.team, PERSON, ["001"], title=f"Renamed {number}")
            return seconds(
                lambda: page.wait_for_function(f"() => document.body.innerHTML.includes('Renamed {number}')")
            )

        slowest = max(map(answer, ("/", "/tasks?all=1", f"/tasks/{task}", "/night")))
        static, empty = answer("/static/page.css"), opening("/traces")
        diff = opening(f"/tasks/{task}/diff")
        assert page.locator(".line.added").count() == 10_000
        visit(page, "/tasks")
        change = statistics.median(map(change_shows, range(RUNS)))
    return [
        (
            "Web, 1,000 tasks: the slowest of four pages answers",
            f"{slowest:.2f} s",
            f"a file: {static:.3f} s",
            "0.2 s",
        ),
        ("Web: a change shows", f"{change:.2f} s", "", "0.5 s"),
        (
            "Web: a diff of 10,000 lines is on the screen",
            f"{diff:.2f} s",
            f"an empty page: {empty:.2f} s",
            "1 s",
        ),
    ]
