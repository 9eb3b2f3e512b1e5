"""The real pipeline, under any order of tasks, kills, failures, approvals and commits to the base."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from cmux_team.model.run import Phase
from cmux_team.model.task import Status
from tests.support.fakes import APPROVED, CRASH
from tests.support.simulation import Simulation

MAX_TASKS = 6
REVIEWS = [APPROVED, "## Verdict\nChanges Requested", "Looks fine", CRASH]


class Team(RuleBasedStateMachine):
    @initialize(slots=st.integers(1, 3), review=st.booleans(), approve=st.booleans())
    def start(self, slots, review, approve):
        self.sim = Simulation(max_conductors=slots, review=review, approve=approve)
        self.world, self.approved_changes = self.sim.world, set()
        self.sim.run(1)

    @precondition(lambda self: len(self.world.turns) < MAX_TASKS)
    @rule(
        name=st.sampled_from(["own", "own", "shared", "left", "right"]),
        first_turn=st.sampled_from(["good", "good", "bad", CRASH]),
        first_review=st.sampled_from(REVIEWS),
    )
    def file_a_task(self, name, first_turn, first_review):
        number = len(self.world.turns)
        name = f"own-{number}" if name == "own" else name
        good = {name: f"good {number}"}
        task = self.sim.task({"good": good, "bad": {name: "bad"}, CRASH: CRASH}[first_turn], good)
        self.world.reviews[task] = [first_review, APPROVED]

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

    @rule(name=st.sampled_from(["shared", "other", "health"]), is_bad=st.booleans())
    def commit_to_the_base(self, name, is_bad):
        text = "bad" if is_bad and name == "health" else f"by a person, {len(self.world.commits)}"
        self.world.commit_to_base({name: text})

    @rule()
    def approve_what_waits(self):
        for run in self.sim.overview().runs.values():
            if run.phase is Phase.APPROVING:
                self.approved_changes.add(self.describe(run.candidate.base, run.candidate.head))
                self.sim.approve(run.id)

    @invariant()
    def nothing_lands_without_every_gates_pass_on_that_content(self):
        for commit in self.world.landings():
            change = self.describe(self.world.commits[commit].parents[0], commit)
            assert self.world.tree(commit) in self.world.green_trees
            assert change in self.world.reviewed_changes or not self.sim.settings["review"]
            assert change in self.approved_changes or not self.sim.settings["approve"]

    @invariant()
    def nothing_lands_twice(self):
        assert len(self.world.landed()) == len(set(self.world.landed()))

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

    def teardown(self):
        """Once the faults stop, every task ends, and its status agrees with the base."""
        if not hasattr(self, "sim"):
            return
        try:
            self.world.commit_to_base({"health": "good"})
            self.sim.run_until(lambda: self.approve_what_waits() or not self.open_tasks())
            self.nothing_lands_without_every_gates_pass_on_that_content()
            self.the_slot_limit_is_kept()
            closed = [task for task in self.world.turns if self.sim.entry(task).status is Status.CLOSED]
            assert sorted(self.world.landed()) == closed
            assert "task_error" not in self.log()
        finally:
            self.sim.close()

    def open_tasks(self):
        return [task for task in self.world.turns if self.sim.entry(task).is_open]

    def describe(self, old, new):
        return repr(sorted(self.world.change(old, new).items()))

    def log(self):
        path = self.sim.team.logs / "manager.log"
        return path.read_text() if path.exists() else ""


TestTeam = Team.TestCase
TestTeam.settings = settings(
    max_examples=40,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
