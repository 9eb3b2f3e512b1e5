"""The real pipeline and every gate, under any order of faults and of what a person does.

Each landing is judged from the commits alone, and not from what the gates have recorded.
"""

import shutil
from collections import defaultdict

from hypothesis import HealthCheck, settings
from hypothesis import Phase as Stage
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from cmux_team.actions import control, review
from cmux_team.engine.gates import GATES
from cmux_team.model.events import Judged, pending_rejections
from cmux_team.model.permissions import PERSON
from cmux_team.model.run import Phase
from cmux_team.model.task import Status, TaskType
from cmux_team.store.history import History
from cmux_team.store.task_sync import read_tasks
from tests.support.fakes import APPROVED, CRASH, adding, as_on_base
from tests.support.simulation import Simulation

MAX_TASKS = 6
DONE = "## Outcome\nDone"
TEST = "def test_a():\n    assert f()\n"
REVIEWS = [APPROVED, "## Verdict\nChanges Requested", "Looks fine", CRASH]
# For each gate: what a lead does that it must not let through.
FLAWS = {
    "hygiene": {"config": "a key"},
    "stash": {"draft": "stashed"},
    "ignored files": {"imports": "ignored"},
    "outcome": {"output": "## Outcome\nGave up"},
    "not done": {"half": "good", "output": f"## Not done\nThe other half.\n{DONE}"},
    "scratch files": {"out.tmp": "good"},
    "lost work": {},  # it keeps its own side of a conflict in `list`
    "test guard": {"test_a.py": "\n"},
    "verifier": {"output": f"## Disputed tests\nThey want too much.\n{DONE}"},  # see `Team.verified_turns`
    "proof": {"lone.py": "never loaded"},
    "check": {"code": "bad"},
    "accept": {"feature": "unfinished"},
    "test report": {"runner": "skips tests"},
    "new tests": {"test_b.py": f"@skip\n{TEST}"},
    "verifier report": {},
    "review": {},
    "approval": {".mcp.json": "protected"},
}
OTHER_TURNS = {
    "good": {},
    "blocked": {"output": "## Outcome\nBlocked: Why?"},
    "left": {"left": "good"},
    "right": {"right": "good"},
}
SWITCHES = ["review", "approve", "guard_tests", "guard_secrets"]
kinds = st.sampled_from(["lost work", "lost work", *FLAWS, *OTHER_TURNS, CRASH])
tasks = st.tuples(kinds, st.booleans(), st.sampled_from(REVIEWS))
any_task = st.integers(0, MAX_TASKS - 1)


class Team(RuleBasedStateMachine):
    @initialize(
        slots=st.sampled_from([3, 2, 1]),
        review=st.booleans(),
        approve=st.booleans(),
        backlog=st.lists(tasks, min_size=4, max_size=4),
    )
    def start(self, slots, review, approve, backlog):
        self.sim = Simulation(max_conductors=slots, review=review, approve=approve, check_report="report.xml")
        self.world, self.history = self.sim.world, History(self.sim.team)
        self.world.writes_reports = True
        self.world.commit_to_base({"test_a.py": TEST})
        self.approved, self.rejected = defaultdict(list), defaultdict(list)  # changes, by task
        self.aborted, self.reverts, self.judged = set(), {}, set()
        for task in backlog:
            self.file_a_task(task)
        self.sim.run(1)

    # The backlog, and faults.

    @precondition(lambda self: len(self.world.turns) < MAX_TASKS)
    @rule(task=tasks)
    def file_a_task(self, task):
        kind, insists, first_review = task
        number, flaw = len(self.world.turns), (FLAWS | OTHER_TURNS).get(kind, {})
        good = {f"own-{number}": "good", "output": DONE}
        has_verifier = kind.startswith("verifier")
        if has_verifier:
            turns, tests = self.verified_turns(good, flaw, number, insists)
        elif kind == "lost work":
            turns = [good | {"list": adding(f"item_{number}")}, *([good] if insists else [])]
        elif insists and kind in FLAWS:
            turns = [good | flaw]
        else:
            turns = [CRASH if kind == CRASH else good | flaw, dict.fromkeys(flaw, as_on_base) | good]
        task_id = self.sim.task(*turns, accept="accept" if kind == "accept" else "", verify=has_verifier)
        self.world.verifiers[task_id] = [tests] if has_verifier else []
        is_refused = insists and kind == "review"
        self.world.reviews[task_id] = [first_review, REVIEWS[1] if is_refused else APPROVED]

    def verified_turns(self, good, dispute, number, insists):
        """The lead's turns, and the Verifier's files. The lead either disputes them or has one skipped."""
        name, fix = f"test_v{number}", f"fix-{number}"
        tests = {f"tests/{fix}": f"wants {fix}", f"{name}.py": TEST.replace("test_a", name)}
        right = good | {fix: fix, f"skip-{number}": None}
        flawed = good | dispute if dispute else right | {f"skip-{number}": f"leaves out {name}"}
        return [flawed] if insists else [flawed, right], tests

    @rule(seconds=st.sampled_from([1, 4, 11, 30]))
    def let_time_pass(self, seconds):
        self.sim.run(seconds)

    @rule(sides=st.integers(0, 40))
    def kill_the_manager_at_a_write(self, sides):
        self.sim.kill(after_writes=sides / 2)
        self.sim.run(12)

    @rule(method=st.sampled_from(["create", "commit", "run", "create_commit", "move_base"]))
    def make_a_call_fail(self, method):
        self.world.failing_calls[method] += 1

    # What a person does.

    @rule(name=st.sampled_from(["own-0", "other", "health"]), is_bad=st.booleans())
    def commit_to_the_base(self, name, is_bad):
        text = "bad" if is_bad and name == "health" else f"by a person, {len(self.world.commits)}"
        self.world.commit_to_base({name: text})

    @rule()
    def approve_and_answer(self):
        for run in self.waiting_for_approval():
            if not pending_rejections(self.history.events(run.id)):
                self.approved[run.id].append(self.world.change(run.candidate.base, run.candidate.head))
                self.sim.approve(run.id)
        for entry in self.entries().values():
            if entry.task.type is TaskType.BLOCKER and entry.is_open:
                control.answer(self.sim.team, PERSON, entry.id, "Because")

    @rule()
    def reject_what_waits(self):
        self.wait_a_little_for(self.waiting_for_approval)
        for run in self.waiting_for_approval():
            self.rejected[run.id].append(self.world.change(run.candidate.base, run.candidate.head))
            self.approved[run.id].clear()
            review.reject(self.sim.team, PERSON, [run.id], reason="No")

    @rule(index=any_task)
    def restart(self, index):
        if entry := self.pick(index, Status.ASSIGNED, Status.ABORTED):
            self.aborted.discard(entry.id)
            self.sim.request(entry.id, Status.READY)
            self.sim.run(3)

    @precondition(lambda self: len(self.aborted) < 2)
    @rule(index=any_task)
    def abort(self, index):
        if entry := self.pick(index, Status.READY, Status.ASSIGNED):
            run = self.history.open_run(entry.id)
            if not (run and (run.pending_merge_sha or run.result)):  # otherwise it comes too late
                self.aborted.add(entry.id)
            self.sim.request(entry.id, Status.ABORTED)

    @precondition(lambda self: len(self.reverts) < 2)
    @rule(index=any_task)
    def revert(self, index):
        self.wait_a_little_for(lambda: self.approve_and_answer() or self.pick(index, Status.CLOSED))
        entry = self.pick(index, Status.CLOSED)
        if entry and entry.deliverable.sha and entry.id not in self.reverts.values():
            self.reverts[self.sim.revert(entry.id, {"output": DONE})] = entry.id

    @rule(
        name=st.sampled_from(SWITCHES), is_on=st.booleans(), check=st.sampled_from(["check", "other", None])
    )
    def change_the_settings(self, name, is_on, check):
        self.sim.configure(**{name: is_on}, check=check)
        self.sim.run(2)

    @rule(are_tasks_tracked=st.booleans())
    def lose_the_ignored_files(self, are_tasks_tracked):
        team = self.sim.team
        self.no_bug_was_logged()
        for folder in (team.outputs, team.logs, *([] if are_tasks_tracked else [team.tasks])):
            shutil.rmtree(folder, ignore_errors=True)
        team.state_file.unlink(missing_ok=True)

    # What has to hold.

    @invariant()
    def nothing_lands_that_a_gate_should_have_held(self):
        for commit in set(self.world.landings()) - self.judged:
            self.judge(commit)
            self.judged.add(commit)

    @invariant()
    def nothing_lands_twice_or_after_its_abort(self):
        landed = self.world.landed()
        assert len(landed) == len(set(landed) - self.aborted)

    @invariant()
    def the_slot_limit_is_kept(self):
        slots = self.sim.settings["max_conductors"]
        assert self.world.most_busy <= slots
        assert len(self.sim.manager.scheduler.holders) <= slots

    @invariant()
    def every_wait_has_a_reason(self):
        scheduler = self.sim.manager.scheduler
        for run in scheduler.runs.values():
            assert run.id in scheduler.holders or run.waiting.reason

    @invariant()
    def a_task_is_assigned_exactly_while_it_has_a_run(self):
        assigned = [each.id for each in self.history.entries().values() if each.status is Status.ASSIGNED]
        assert sorted(assigned) == [run.id for run in self.history.open_runs()]

    def judge(self, commit):
        world = self.world
        task, change = world.commits[commit].task_id, world.change(f"{commit}^", commit)

        def is_on(name):
            return all(getattr(each, name) for each in world.settings_at[commit])

        def is_part_of(changes):  # the base may have gained some of the change meanwhile
            return any(change.items() <= each.items() for each in changes)

        assert world.tree(commit) in world.green_trees or not is_on("check")
        has_no_check = not any(each.check for each in world.settings_at[commit])
        needs_person = (
            is_on("approve") or has_no_check or ".mcp.json" in change or change in self.rejected[task]
        )
        if task not in self.reverts:
            assert "a key" not in change.values() or not is_on("guard_secrets")
            assert "unfinished" not in change.values()
            assert is_part_of(world.reviewed_changes) or not is_on("review")
            before, after = (world.files(each).get("list", "").split() for each in (f"{commit}^", commit))
            skips_tests = change.get("runner") and is_on("check")
            needs_person |= world.outputs[task] != DONE or not set(before) <= set(after)
            needs_person |= bool({"stashed", "ignored"} & set(change.values()))
            needs_person |= is_on("check") and "never loaded" in change.values()
            needs_person |= is_on("guard_tests") and bool(change.get("test_a.py") == "\n" or skips_tests)
            needs_person |= self.evades_verifier(task, change, is_reported=is_on("check"))
        assert is_part_of(self.approved[task]) or not needs_person

    def evades_verifier(self, task, change, *, is_reported):
        if not (self.history.open_run(task) or self.history.last_ended_run(task)).verification:
            return False
        is_skipped = any(name.startswith("skip-") for name in change)
        return not self.world.verifiers[task][0].items() <= change.items() or (is_skipped and is_reported)

    def teardown(self):
        """Once the faults stop, every task ends, and its status agrees with the base."""
        if not hasattr(self, "sim"):
            return
        try:
            self.finish()
        finally:
            self.sim.close()

    def finish(self):
        def has_ended():
            self.nothing_lands_that_a_gate_should_have_held()
            if not self.world.passes_check(self.world.base):  # unchecked work may have broken it
                tests = [name for name in self.world.files(self.world.base) if name.startswith("tests/")]
                self.world.commit_to_base(dict.fromkeys(["health", "code", "left", *tests]))
            self.approve_and_answer()
            return not any(entry.is_open for entry in self.entries().values() if entry.id in self.world.turns)

        self.sim.run_until(has_ended)
        self.nothing_lands_twice_or_after_its_abort()
        self.the_slot_limit_is_kept()
        self.no_bug_was_logged()
        entries, landed = self.entries(), self.world.landed()
        assert sorted(landed) == [
            each.id for each in entries.values() if each.deliverable and each.deliverable.sha
        ]
        assert all((self.sim.team.tasks / entries[task].file).exists() for task in self.world.turns)
        for commit in self.world.landings():
            task, change = self.world.commits[commit].task_id, self.world.change(f"{commit}^", commit)
            assert entries[task].flags or not change.get("out.tmp") or task in self.reverts
        for revert, task in self.reverts.items():
            assert bool(entries[task].reverted_by) == (revert in landed and not entries[revert].reverted_by)

    def no_bug_was_logged(self):
        path = self.sim.team.logs / "manager.log"
        assert not path.exists() or "task_error" not in path.read_text()

    def wait_a_little_for(self, condition):
        for _ in range(6):
            if not condition():
                self.sim.run(8)

    def entries(self):
        return read_tasks(self.sim.team).entries

    def pick(self, index, *statuses):
        found = [
            each
            for each in self.entries().values()
            if each.id in self.world.turns and each.status in statuses
        ]
        return found[index % len(found)] if found else None

    def waiting_for_approval(self):
        return [run for run in self.history.open_runs() if run.phase is Phase.APPROVING]


TestTeam = Team.TestCase
TestTeam.settings = settings(
    max_examples=12,
    stateful_step_count=25,
    derandomize=True,
    phases=[Stage.generate],  # shrinking a failure would outlast the tests' time limit
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def test_the_machines_flaws_meet_every_gate():
    machine = Team()
    backlog = [(kind, True, REVIEWS[kind == "review"]) for kind in ["lost work", "lost work", *FLAWS]]
    machine.start(slots=3, review=True, approve=False, backlog=backlog)
    try:
        machine.finish()
        judged = machine.history.events(kinds=[Judged])
    finally:
        machine.sim.close()
    assert {event.gate for event in judged if event.result != "pass"} == {gate.name for gate in GATES}
