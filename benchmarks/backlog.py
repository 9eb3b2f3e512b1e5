"""Importing a large backlog, and what a large backlog adds to each of the manager's edits."""

import statistics
import time

from benchmarks.scratch import scratch_project
from benchmarks.timing import seconds
from cmux_team.actions.backlog import import_backlog
from cmux_team.model.permissions import PERSON
from cmux_team.store.task_sync import edit_tasks, read_tasks

ITEMS = 2000


def _checklist(count):
    items = (f"- [ ] Change part {n} in `src/part_{n}.py`\n  - [ ] Test it\n" for n in range(count))
    return "# To do\n\n" + "".join(items)


def _edit_cpu(count):
    """Median CPU seconds of one saved change: from the previous store, and with a scan of the files."""
    with scratch_project() as project:
        import_backlog(project.team, PERSON, text=_checklist(count), ready=True)
        store = read_tasks(project.team)
        samples = {True: [], False: []}
        for reuse in samples:
            for number in range(31):
                began = time.process_time()
                with edit_tasks(project.team, previous=store if reuse else None) as store:
                    store["001"].journal = str(number)
                samples[reuse].append(time.process_time() - began)
        return [statistics.median(each) for each in samples.values()]


def measure():
    with scratch_project() as project:
        twenty = sum(seconds(lambda: project.run("create-task", "--title", "A task")) for _ in range(20))
        project.write({"TODO.md": _checklist(ITEMS)})
        first = seconds(lambda: project.run("import", "TODO.md"))
        again = seconds(lambda: project.run("import", "TODO.md"))
        assert len(project.states()) == ITEMS + 20
    baseline = f"twenty `create-task` calls: {twenty:.2f} s"
    yield f"`import` of {ITEMS:,} items", f"{first:.2f} s", baseline, "about the same"
    yield "The same `import` again", f"{again:.2f} s", baseline, "about the same"
    for how, large, small in zip(("no", "a"), _edit_cpu(ITEMS), _edit_cpu(200), strict=True):
        name = f"CPU to save one change among {ITEMS:,} open tasks, with {how} scan of their files"
        yield name, f"{large * 1000:.1f} ms", f"among 200: {small * 1000:.1f} ms", ""
