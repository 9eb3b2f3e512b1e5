"""The engine's ports, in memory. `World` is what outlives a killed manager: commits, worktrees and agents."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from msgspec.structs import replace

from cmux_team.analysis.secrets import Secret
from cmux_team.engine.prover import NO_TASK
from cmux_team.errors import InfraError
from cmux_team.model.agent import AgentState, Copy
from cmux_team.model.attempts import lead_profile
from cmux_team.model.candidate import (
    TRAILER,
    BeforeConflict,
    Blob,
    Candidate,
    Landing,
    MergeConflict,
    SavedWork,
)
from cmux_team.model.job import CommandResult, JobResult
from cmux_team.model.marks import FileStat
from cmux_team.model.proof import VerifierTests
from cmux_team.model.spend import Spend, reached_cap
from cmux_team.prompts.briefs import WorkSoFar, render_hand_over
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import AgentFiles, save_agent
from cmux_team.store.usage import read_usage, write_usage
from cmux_team.trace.loops import LoopDetector
from cmux_team.trace.wire.content import tool_call

CRASH = "crash"  # as an agent's turn
LOOP = "loop"  # as a turn: it runs one failing command again and again, until it is stopped
APPROVED = "## Verdict\nApproved"


def adding(line):
    """As a file's text in a turn: the base's text, with this line added."""
    return lambda text: f"{text or ''}{line}\n"


def as_on_base(text):
    return text


@dataclass
class Commit:
    files: dict
    parents: tuple = ()
    task_id: str = ""


@dataclass
class Worktree:
    files: dict
    head: str
    merging: str = ""


@dataclass
class World:
    """A file's text says what is wrong with it.

    The check fails on `bad`, and where the files `left` and `right` are both there. `accept` fails on
    `unfinished`. `a key` is a credential. With `skips tests`, the check's report lacks a test.
    It also fails on `wants X`, unless some file says `X`. With `leaves out X`, it reports test X as skipped.
    The check notices when a source file is made to fail, unless that says `never loaded`.
    `stashed` comes from the user's stash, and `ignored` imports a file that git ignores.
    """

    commits: dict = field(default_factory=lambda: {"c0": Commit({})})
    base: str = "c0"
    worktrees: dict = field(default_factory=dict)  # by task
    branches: dict = field(default_factory=dict)  # by task: the commit of its saved work
    # By task, each turn: the files that a lead writes, its `output` among them, or a Reviewer's output.
    # The last turn repeats. A function in its place gets the agent, and returns the turn.
    turns: dict = field(default_factory=dict)
    reviews: dict = field(default_factory=lambda: defaultdict(lambda: [APPROVED]))
    verifiers: dict = field(default_factory=dict)  # by task: its Verifier's turns, which are like a lead's
    verifier_files: dict = field(default_factory=dict)  # by task: what is in its Verifier's copy
    work_seconds: float = 10
    usd: object = lambda agent, turn: 0  # what a turn costs, or one step of a loop
    check_seconds: float = 5
    check_time_factor: object = lambda: 1
    writes_reports: bool = False
    is_flaky: object = lambda job: False
    failing_calls: Counter = field(default_factory=Counter)  # by port method: how many of the next calls fail
    bugs: dict = field(default_factory=dict)  # by port method: the task for which it raises a bug, once
    # What has happened.
    launches: Counter = field(default_factory=Counter)  # by agent
    heard: dict = field(default_factory=lambda: defaultdict(list))  # by agent: each launch's messages
    turns_taken: Counter = field(default_factory=Counter)
    jobs: list = field(default_factory=list)
    busy: Counter = field(default_factory=Counter)  # by task: its agents and checks that are at work now
    most_busy: int = 0
    green_trees: set = field(default_factory=set)
    reviewed_changes: list = field(default_factory=list)
    outputs: dict = field(default_factory=dict)  # by task: what its lead said last
    settings_at: dict = field(default_factory=dict)  # by landing: those in force just before it and at it

    def commit(self, files, *parents, task_id=""):
        sha = f"c{len(self.commits)}"
        self.commits[sha] = Commit(dict(files), parents, task_id)
        return sha

    def commit_to_base(self, files):
        self.base = self.commit(_existing(self.files(self.base) | files), self.base)

    def files(self, commit):
        if commit.endswith("^"):
            commit = self.commits[commit[:-1]].parents[0]
        return self.commits[commit].files

    def tree(self, commit):
        return repr(sorted(self.files(commit).items()))

    def change(self, old, new):
        """A deleted file's text is None."""
        before, after = self.files(old), self.files(new)
        return {
            name: after.get(name) for name in sorted({*before, *after}) if before.get(name) != after.get(name)
        }

    def ancestors(self, commit):
        found, frontier = set(), [commit]
        while frontier:
            if (each := frontier.pop()) not in found:
                found.add(each)
                frontier += self.commits[each].parents
        return found

    def landings(self):
        """The tasks' commits on the base, oldest first."""
        found, commit = [], self.base
        while self.commits[commit].parents:
            if self.commits[commit].task_id:
                found.insert(0, commit)
            commit = self.commits[commit].parents[0]
        return found

    def landed(self):
        return [self.commits[commit].task_id for commit in self.landings()]

    def merge_base(self, ours, theirs):
        return max(self.ancestors(ours) & self.ancestors(theirs), key=lambda sha: int(sha[1:]))

    def merge(self, ours, theirs):
        """The merged files, and the names of those that both sides changed."""
        shared = self.merge_base(ours, theirs)
        mine, other = self.change(shared, ours), self.change(shared, theirs)
        conflicts = [name for name in mine if other.get(name, mine[name]) != mine[name]]
        return _existing(self.files(shared) | other | mine), conflicts

    def passes_check(self, commit):
        files = self.files(commit)
        wanted = {text.removeprefix("wants ") for text in files.values() if text.startswith("wants ")}
        if not wanted <= set(files.values()):
            return False
        return "bad" not in files.values() and not {"left", "right"} <= files.keys()

    def report(self, commit):
        texts = self.files(commit).values()
        names = ["kept"] if "skips tests" in texts else ["kept", "skipped"]
        cases = "".join(f'<testcase classname="suite" name="{name}"/>' for name in names)
        for name in [text.removeprefix("leaves out ") for text in texts if text.startswith("leaves out ")]:
            cases += f'<testcase classname="{name}" name="{name}"><skipped/></testcase>'
        return f"<testsuite>{cases}</testsuite>".encode()

    def before_call(self, method, task_id):
        if self.bugs.get(method) == task_id:
            del self.bugs[method]
            raise ZeroDivisionError(method)
        if self.failing_calls[method] > 0:
            self.failing_calls[method] -= 1
            raise InfraError(f"{method} failed.")

    async def keep_busy(self, task_id, seconds):
        self.busy[task_id] += 1
        self.most_busy = max(self.most_busy, len(+self.busy))
        try:
            await anyio.sleep(seconds)
        finally:
            self.busy[task_id] -= 1


def _existing(files):
    return {name: text for name, text in files.items() if text is not None}


def _lines(text):
    return len((text or "").splitlines())


class FakeRepository:
    def __init__(self, world, live):
        self._world, self._live = world, live

    async def base_sha(self, run):
        return self._world.base

    async def archive_branch(self, branch):
        return f"{branch}-earlier-1"

    async def new_branch_name(self, name, key):
        return f"team/{name}"

    async def tree_of(self, commit):
        return self._world.tree(commit)

    async def list_files(self, commit):
        return list(self._world.files(commit))

    async def branch_contains(self, branch, commit):
        return commit in self._world.ancestors(self._world.base)

    async def diff(self, candidate, *options):
        return repr(self._world.change(candidate.base, candidate.head))

    async def read_files(self, commit, paths):
        wanted = set(paths)
        return {path: text for path, text in self._world.files(commit).items() if path in wanted}

    async def blobs_in(self, commit, paths):
        return [Blob(path, text, len(text)) for path, text in (await self.read_files(commit, paths)).items()]

    async def file_stats(self, old, new):
        before = self._world.files(old)
        return [
            FileStat(path, _lines(text), _lines(before.get(path)), path not in before, text is None)
            for path, text in self._world.change(old, new).items()
        ]

    async def lines_with(self, commit, word, *, except_in):
        files = self._world.files(commit)
        return "\n".join(text for path, text in files.items() if word in text and path not in except_in)

    async def new_blobs(self, candidate):
        return await self.blobs_in(candidate.head, candidate.own_files)

    async def new_secrets(self, candidate, blobs, limit):
        return [Secret(blob.path, 1, "a key", False, b"") for blob in blobs if blob.sha == "a key"]

    async def landings(self, old, new, paths):
        world = self._world
        between = world.ancestors(new) - world.ancestors(old)
        return [
            Landing(commit, world.commits[commit].task_id)
            for commit in reversed(world.landings())
            if commit in between and world.change(f"{commit}^", commit).keys() & set(paths)
        ]

    async def find_landing(self, run):
        commits = [each for each in self._world.landings() if self._world.commits[each].task_id == run.id]
        return Landing(commits[0], run.id) if commits else None

    async def update_holds(self, wanted, finished):
        pass

    async def merge_ahead(self, run, candidate, ahead):
        files, conflicts = self._world.merge(candidate.head, ahead.head)
        if conflicts:
            return None
        head = self._world.commit(files, ahead.head, candidate.head)
        return replace(candidate, base=ahead.head, head=head, tree=self._world.tree(head))

    async def commit_part(self, old, new, paths, texts):
        taken = {path: self._world.files(new).get(path) for path in paths}
        return self._world.commit(_existing(self._world.files(old) | taken | texts))

    async def commit_failing(self, commit, paths):
        files = self._world.files(commit)
        return self._world.commit(files | {path: "bad" for path in paths if files[path] != "never loaded"})

    async def create_commit(self, candidate, message, *, squash):
        task_id = message.rpartition(f"{TRAILER}: ")[2].strip()
        self._world.before_call("create_commit", task_id)
        files = self._world.files(candidate.head)
        commit = self._world.commit(files, candidate.base, candidate.head, task_id=task_id)
        self._world.settings_at[commit] = [self._live.settings]
        return commit

    async def move_base(self, run, old, new):
        def swap():
            self._world.before_call("move_base", run.id)
            self._world.settings_at[new].append(self._live.settings)
            is_unmoved = self._world.base == old
            self._world.base = new if is_unmoved else self._world.base
            return is_unmoved

        return await self._live.write(swap)  # so that the manager can be killed on either side of it


class FakeExecutor:
    def __init__(self, world):
        self._world = world

    async def prepare(self, run, commit):
        pass

    async def delete_jobs(self, task_id):
        pass

    async def run(self, job):
        world, step = self._world, job.steps[0]
        world.before_call("run", job.run.id)
        world.jobs.append(job)
        seconds = world.check_seconds * world.check_time_factor()
        if step.name == "base-check" or job.run.id == NO_TASK:  # it serves all tasks, so it takes no slot
            await anyio.sleep(seconds)
        else:
            await world.keep_busy(job.run.id, seconds)
        commands = []
        for step in job.steps:
            if step.name == "accept":
                has_passed = "unfinished" not in world.files(job.commit).values()
            elif has_passed := world.passes_check(job.commit) and not world.is_flaky(job):
                world.green_trees.add(world.tree(job.commit))
            failure = "" if has_passed else "exited with 1"
            commands.append(CommandResult(step, failure, world.check_seconds, Path("check.log"), ""))
            if failure:
                break
        return JobResult(tuple(commands), reports=(world.report(job.commit),) if world.writes_reports else ())


class FakeWorkspace:
    def __init__(self, world, run):
        self._world, self._run = world, run

    @property
    def _tree(self):
        return self._world.worktrees[self._run.id]

    @property
    def is_valid(self):
        return self._run.id in self._world.worktrees

    async def create(self, *, repair):
        world, run = self._world, self._run
        world.before_call("create", run.id)
        start = run.premade.commit if run.premade else world.base
        start = world.branches[run.id] if run.is_resumed else start
        world.worktrees.setdefault(run.id, Worktree(dict(world.files(start)), start))

    async def commit(self):
        self._world.before_call("commit", self._run.id)
        if self._has_untold_conflict:
            raise self._conflict()
        self._commit()

    async def merge_base_branch(self):
        world, tree, previous, base = self._world, self._tree, self._run.candidate, self._world.base
        is_same_work = previous and previous.head == tree.head
        if base not in world.ancestors(tree.head):
            tree.files, conflicts = world.merge(tree.head, base)
            tree.merging = base
            if conflicts:
                raise self._conflict()
            self._commit()
        change = world.change(base, tree.head)
        change_id = previous.change_id if is_same_work else repr(change)
        first_head = previous.first_head if is_same_work else tree.head
        candidate = Candidate(base, tree.head, world.tree(tree.head), change_id, first_head, tuple(change))
        candidate = replace(
            candidate,
            from_stash=tuple(name for name, text in change.items() if text == "stashed"),
            ignored_sources=("ignored.py",) if "ignored" in change.values() else (),
        )
        if not (premade := self._run.premade):
            return replace(candidate, baseline=base, own_files=candidate.files)
        files, conflicts = world.merge(premade.commit, base)
        baseline = world.commit(files)
        own_files = tuple(sorted({*world.change(baseline, tree.head), *conflicts}))
        sides = BeforeConflict(world.merge_base(premade.commit, base), premade.commit)
        return replace(candidate, premade=sides, baseline=baseline, own_files=own_files)

    async def undo_commits(self, candidate):
        self._tree.head = candidate.base

    async def abort_merge(self):
        self._tree.files, self._tree.merging = dict(self._world.files(self._tree.head)), ""

    async def differs_from(self, candidate):
        tree = self._tree
        return bool(tree.merging) or (tree.head, tree.files) != (candidate.head, self._world.files(tree.head))

    async def landing_message(self, summary):
        return f"{self._run.task.title}\n\n{TRAILER}: {self._run.id}\n"

    async def ignored_files(self):
        return []

    async def keep_uncommitted(self):
        return None, []

    async def save(self):
        if self.is_valid:
            if self._has_untold_conflict:
                await self.abort_merge()
            self._commit()
            self._world.branches[self._run.id] = self._tree.head
        return SavedWork(self.is_valid, [], None)

    async def remove(self, *, keep_branch):
        self._world.worktrees.pop(self._run.id, None)

    async def head(self):
        return self._tree.head

    async def prepare_copy(self, copy, commit):
        if copy is Copy.VERIFY:
            self._world.verifier_files[self._run.id] = dict(self._world.files(commit))

    async def verifier_tests(self, base):
        world = self._world
        new = {
            name: text
            for name, text in world.verifier_files[self._run.id].items()
            if name not in world.files(base)
        }
        return VerifierTests(world.commit(world.files(base) | new, base), tuple(new))

    async def taken_names(self, commit, paths):
        return [
            path
            for path in paths
            if self._tree.files.get(path) not in (None, self._world.files(commit)[path])
        ]

    async def restore_files(self, commit, paths):
        self._tree.files = _existing(
            self._tree.files | {path: self._world.files(commit).get(path) for path in paths}
        )

    async def commit_files(self, base, paths):
        return self._world.commit(
            self._world.files(base) | {path: self._tree.files[path] for path in paths}, base
        )

    @property
    def _has_untold_conflict(self):
        return self._tree.merging not in ("", self._run.conflicted_with)

    def _conflict(self):
        world, ours, theirs = self._world, self._tree.head, self._tree.merging
        before = BeforeConflict(world.merge_base(ours, theirs), ours)
        return MergeConflict(theirs, self._run.base, world.merge(ours, theirs)[1], before)

    def _commit(self):
        world, tree = self._world, self._tree
        if tree.merging or tree.files != world.files(tree.head):
            tree.head = world.commit(tree.files, tree.head, *filter(None, [tree.merging]))
            tree.merging = ""

    async def _do_nothing(self, *args):
        pass

    set_up = free_disk_space = _do_nothing


class FakeSession:
    def __init__(self, world, live, agent, run, may_act):
        self.agent = agent
        self._world, self._live, self._run, self._may_act = world, live, run, may_act
        self._turn = anyio.CancelScope()

    async def supervise(self):
        agent = self.agent
        while True:
            await self._live.changes.wait_for(self._can_work)
            if agent.state is AgentState.QUEUED:
                self._world.launches[agent.id] += 1
                self._world.heard[agent.id].append("\n".join(each.text for each in agent.pending_messages))
                agent.pending_messages.clear()
                agent.launch = str(self._world.launches[agent.id])
                await self._set_state(AgentState.WORKING)
            with anyio.CancelScope() as self._turn:
                await self._world.keep_busy(agent.task_id, self._world.work_seconds)
                await self._end_turn()

    async def send(self, key, text):
        if key not in self.agent.message_keys:
            self.agent.enqueue_message(key, text)
            await self._live.write(save_agent, self._live.team, self.agent)

    async def hand_over(self, hand_over, key, text):
        agent, live, run = self.agent, self._live, self._run
        if key not in agent.message_keys:
            agent.forget_handled_messages()
            previous, events = lead_profile(live.settings, run, agent), live.events(run.id)
            note = render_hand_over(
                live.team, run, agent, events, WorkSoFar("", ""), previous=previous, cause=hand_over.cause
            )
            agent.hand_over(hand_over, previous, note)
        await self.send(key, text)

    async def stop(self, state, problem=None):
        self._turn.cancel()
        await self._set_state(state, problem)

    def _can_work(self):
        state = self.agent.state
        return state is AgentState.WORKING or (state is AgentState.QUEUED and self._may_act(self.agent))

    async def _end_turn(self):
        world, agent, task_id = self._world, self.agent, self._run.id
        if agent.state is not AgentState.WORKING:
            return
        script = {None: world.turns, Copy.REVIEW: world.reviews, Copy.VERIFY: world.verifiers}[agent.copy][
            task_id
        ]
        turn = script[min(world.turns_taken[task_id, agent.role], len(script) - 1)]
        world.turns_taken[task_id, agent.role] += 1
        turn = turn(agent) if callable(turn) else turn
        if turn == LOOP:
            await self._loop()
        if world.usd(agent, turn):
            self._pass_proxy(turn)
        if turn == CRASH:
            agent.crash("exited with 1", "")
        elif isinstance(turn, str):
            atomic_write(AgentFiles(self._live.team, agent.id).output, turn)
            if agent.reviews and turn == APPROVED:
                candidate = self._run.candidate
                world.reviewed_changes.append(world.change(candidate.base, candidate.head))
        elif agent.copy is Copy.VERIFY:
            files = world.verifier_files[task_id] | turn
            atomic_write(AgentFiles(self._live.team, agent.id).output, files.pop("output", ""))
            world.verifier_files[task_id] = _existing(files)
        elif task_id in world.worktrees:
            self._write(dict(turn))
        await self._set_state(agent.state if turn == CRASH else AgentState.COMPLETED, agent.problem)

    async def _loop(self):
        detector, reply = LoopDetector(self.agent.launch), [tool_call("Bash", {"command": "make"}, None)]
        while True:
            if not reached_cap(self._live.settings.budget, self._live.usage, self._run.id):
                self._pass_proxy(LOOP, detector.add_step(["No rule to make"], reply, self._live.clock()))
            await self._world.keep_busy(self._run.id, self._world.work_seconds / 5)

    def _pass_proxy(self, turn, loop=None):
        usage, task_id = read_usage(self._live.team), self._run.id
        usage.tasks[task_id] = usage.task(task_id) + Spend(self._world.usd(self.agent, turn), requests=1)
        usage.loops |= {self.agent.id: loop} if loop else {}
        write_usage(self._live.team, usage)
        self._live.reload_usage()
        self._live.changes.notify_all()

    def _write(self, files):
        world, tree = self._world, self._world.worktrees[self._run.id]
        if output := files.pop("output", ""):
            world.outputs[self._run.id] = output
            atomic_write(AgentFiles(self._live.team, self.agent.id).output, output)
        on_base = world.files(tree.merging or world.merge_base(tree.head, world.base))
        written = {name: text(on_base.get(name)) if callable(text) else text for name, text in files.items()}
        tree.files = _existing(tree.files | written)

    async def _set_state(self, state, problem=None):
        self.agent.set_state(state, problem)
        self.agent.launch = self.agent.launch if state is AgentState.WORKING else ""
        await self._live.write(save_agent, self._live.team, self.agent)
