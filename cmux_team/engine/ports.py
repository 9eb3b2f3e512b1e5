"""What the engine needs from the world. `cmux_team.adapters` has the real ones, and the tests have fakes."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from cmux_team.analysis.secrets import Secret
from cmux_team.model.agent import Agent, AgentState, Copy, HandOver
from cmux_team.model.candidate import Blob, Candidate, Landing, SavedWork
from cmux_team.model.events import Gap
from cmux_team.model.job import CommandResult, Job, JobResult
from cmux_team.model.marks import FileStat
from cmux_team.model.proof import VerifierTests
from cmux_team.model.pull_request import PullStatus
from cmux_team.model.run import Run
from cmux_team.model.wait import Wait
from cmux_team.store.inbox import InboxEntry


class Executor(Protocol):
    async def prepare(self, run: Run, commit: str) -> None:
        """Install what this commit needs in a checkout, so that the task's check can start quickly."""

    async def run(self, job: Job) -> JobResult:
        """Run `setup` and the job's steps, in a checkout that holds nothing but the job's commit.

        A command that fails is a result. Any other failure raises `InfraError`.
        """

    async def delete_jobs(self, task_id: str) -> None:
        """Delete what the task still has outside this machine, such as a Job that waits for a node."""


class AgentSession(Protocol):
    """One agent. It outlives the manager: a new session for the same record attaches to it again."""

    agent: Agent

    async def supervise(self) -> None:
        """Until cancelled: launch the agent when it is queued, follow its state, and deliver messages."""

    async def receive(self, entry: InboxEntry) -> None:
        """Take in an event that the agent's hooks or a command left in the inbox."""

    async def send(self, key: str, text: str) -> None:
        """Queue a message, once for each key. It wakes an agent that has ended."""

    async def hand_over(self, hand_over: HandOver, key: str, text: str) -> None:
        """Like `send`, but the message goes to a new conversation, after a note on the work so far."""

    async def stop(self, state: AgentState, problem: Wait | None = None) -> None:
        """End the agent's processes, and leave it in this state."""


class Workspace(Protocol):
    """Where one task's agents work. Every method may be called again after a kill."""

    @property
    def is_valid(self) -> bool:
        """False before it is created, and if something has deleted or broken it."""

    async def create(self, *, repair: bool) -> None:
        """A repair keeps the files that are left of a broken one."""

    async def set_up(self) -> CommandResult | None:
        """Copy the `copy` files in, and run `setup`. None if it did not need to run."""

    async def merge(self, commit: str, name: str, since: str = "") -> None:
        """Merge a commit, unless it is in already. With `since`, only its change since that commit.

        Raises `MergeConflict` or `CannotMerge`.
        """

    async def commit(self) -> None:
        """Commit what the agents left. Raises `ReworkRequired` or `MergeConflict`."""

    async def landing_message(self, summary: str) -> str:
        """One that the project's `commit-msg` hook accepts. Raises `ReworkRequired`."""

    async def merge_base_branch(self) -> Candidate:
        """Raises `ReworkRequired` or `MergeConflict`."""

    async def abort_merge(self) -> None: ...

    async def differs_from(self, candidate: Candidate) -> bool:
        """Whether anyone has edited or committed since."""

    async def ignored_files(self) -> list[str]:
        """The agents' files that git ignores. The next candidate names those that look like work."""

    async def apply_patch(self, patch: Path) -> None: ...

    async def undo_commits(self, candidate: Candidate) -> None:
        """Drop the task's commits, and keep their changes as uncommitted edits."""

    async def head(self) -> str: ...

    async def prepare_copy(self, copy: Copy, commit: str) -> CommandResult | None:
        """Make a Reviewer's or a Verifier's copy of this commit, and set it up."""

    async def verifier_tests(self, base: str) -> VerifierTests | None:
        """Commit the new test files of the Verifier's copy, on no branch. None if that copy is gone."""

    async def taken_names(self, commit: str, paths: Collection[str]) -> list[str]:
        """Those of the commit's files whose place holds something else, here or on the latest base."""

    async def restore_files(self, commit: str, paths: Collection[str]) -> None:
        """Make these files what they are in the commit. One that it lacks is deleted."""

    async def commit_files(self, base: str, paths: Collection[str]) -> str:
        """A commit on no branch: the base, with these files as they are here."""

    async def save(self) -> SavedWork:
        """Put unfinished work on the task's branch."""

    async def keep_uncommitted(self) -> tuple[Path | None, list[str]]:
        """Keep the agents' ignored files in a folder, and their stash on branches. Return where."""

    async def remove(self, *, keep_branch: bool) -> None:
        """Run `teardown` first."""

    async def free_disk_space(self) -> None:
        """The slow part of removing it, for which nothing has to wait."""


class Commits(Protocol):
    """Reads commits. It is the part of the `Repository` that gates get."""

    async def read_files(self, commit: str, paths: Iterable[str]) -> dict[str, str]:
        """The text of those that exist in the commit, binary ones too. Raises `TooLargeToRead`."""

    async def blobs_in(self, commit: str, paths: Iterable[str]) -> list[Blob]:
        """Those that exist in the commit."""

    async def file_stats(self, old: str, new: str) -> list[FileStat]:
        """The files that differ between two commits. A renamed file is neither new nor deleted."""

    async def lines_with(self, commit: str, word: str, *, except_in: Collection[str]) -> str:
        """The lines that hold this word, from all the commit's text files but those named."""

    async def new_blobs(self, candidate: Candidate) -> list[Blob]:
        """Every version of a file that any of the task's own commits would add to the history."""

    async def new_secrets(self, candidate: Candidate, blobs: list[Blob], limit: int) -> list[Secret]:
        """The credentials in these blobs and the commit messages: up to `limit` allowed, and as many not.

        One that the baseline has already, in a file that the candidate changes, is left out.
        """

    async def landings(self, old: str, new: str, paths: Iterable[str]) -> list[Landing]:
        """The base's commits after `old` that changed any of these files, newest first."""


class Repository(Commits, Protocol):
    """The commits and branches that all tasks share."""

    async def base_sha(self, run: Run) -> str: ...

    async def tree_of(self, commit: str) -> str: ...

    async def list_files(self, commit: str) -> list[str]: ...

    async def branch_contains(self, branch: str, commit: str) -> bool: ...

    async def diff(self, candidate: Candidate, *options: str) -> str:
        """The task's own lines. `options` are those of `git diff`."""

    async def find_landing(self, run: Run) -> Landing | None:
        """The commit with which this task has landed already, if there is one."""

    async def new_branch_name(self, name: str, key: str) -> str:
        """The branch for a task's first run. It has the task's key too, if other work has the plain name."""

    async def archive_branch(self, branch: str) -> str | None:
        """Give the branch another name, and return it. None if there is no such branch."""

    async def merge_ahead(self, run: Run, candidate: Candidate, ahead: Candidate) -> Candidate | None:
        """What the candidate becomes once `ahead` has landed. None if the two conflict."""

    async def commit_part(self, old: str, new: str, paths: Collection[str], texts: Mapping[str, str]) -> str:
        """A commit on no branch: `old`, with these files from `new`, and with other text in `texts`."""

    async def commit_failing(self, commit: str, paths: Collection[str]) -> str:
        """A commit on no branch, in which these source files fail on load."""

    async def create_commit(self, candidate: Candidate, message: str, *, squash: bool) -> str:
        """The commit that lands. It has the candidate's own tree, so what lands is what passed."""

    async def move_base(self, run: Run, old: str, new: str) -> bool:
        """Compare and swap: False if the base is no longer at `old`. Raises `CheckoutBlocked`."""

    async def update_holds(self, wanted: Mapping[str, Collection[str]], finished: Collection[str]) -> None:
        """Keep these commits from `git gc`, by task. Release all that is kept for the finished tasks."""

    async def checkout_state(self, checkout: Path) -> object:
        """A value that changes when a person does something in that checkout."""


class Upstream(Protocol):
    """The remote branch that a base tracks. A base without one is a `TeamError`."""

    async def name(self, base: str) -> str: ...

    async def fetch(self, base: str) -> str:
        """Its latest commit."""

    async def contains(self, theirs: str, revision: str) -> bool:
        """Whether this commit of the upstream has that revision in its history."""

    async def refuse_purged(self, base: str) -> None:
        """Raises `TeamError` if the base has a commit that a force-push took off the upstream."""

    async def push(self, base: str, theirs: str) -> None:
        """It only adds commits, and only if the upstream is still at `theirs`."""


class PullRequest(Protocol):
    """One run's pull request and its remote, for one poll. An outage raises `Unavailable`."""

    @property
    def remote_name(self) -> str: ...

    async def find(self) -> str:
        """Its URL. Empty if it has not been opened."""

    async def open(self, report: str) -> str:
        """Its URL, whether it is new or existed already. `report` is what the lead said of the work."""

    async def read(self, url: str) -> PullStatus: ...

    async def new_comments(self, seen: Collection[str]) -> dict[str, str]:
        """As of the last `read`: the text of each comment and review that is not in `seen`, by id."""

    async def failed_checks(self, seen: Collection[str]) -> dict[str, str]:
        """As of the last `read`: a report on each failed check that is not in `seen`, by id."""

    async def push(self, candidate: Candidate) -> str | None:
        """If others have pushed to the branch, it returns their commit to merge first."""

    async def fetch(self, branch: str) -> str | None:
        """The commit of a remote branch."""

    async def contains(self, descendant: str, commit: str) -> bool: ...

    async def fast_forward_base(self, tip: str) -> bool:
        """Move the local base to this commit of the remote's. False if it still lacks that commit."""

    async def keep_unmerged(self, head: str, merged: str) -> str:
        """The branch on which the work after `merged` is kept. Empty if there is no such work."""


class Forge(Protocol):
    """The host of the project's issues and pull requests, such as GitHub."""

    async def sync_forever(self) -> None:
        """Until cancelled: make tasks of issues, and report on the issues how their tasks fare."""

    async def wait_for_poll(self, run: Run) -> None:
        """Until it is time to look at the run's pull request. The first call returns at once."""

    async def pull_request(self, run: Run) -> PullRequest: ...

    async def import_project(self, project: int) -> list[str]:
        """Make tasks of the project's open issues. Return the ids of those that are open or have failed."""

    async def write_requirements(self, task_id: str, project: int) -> None:
        """Put the text of the project's issues where the Reviewer of this task reads it."""

    async def file_gaps(self, project: int, review: str) -> list[Gap]:
        """File an issue for each gap that this review names, unless it has one."""


MayAct = Callable[[Agent], bool]  # whether an agent may be launched or given a message now


class Ports(NamedTuple):
    repository: Repository
    executor: Executor
    open_workspace: Callable[[Run], Workspace]
    open_session: Callable[[Agent, Run, MayAct], AgentSession]
    kill_processes: Callable[[str], Awaitable[None]]  # of the task with this id, known to us or not
    upstream: Upstream
    open_forge: Callable[[], Forge]  # each has its own back-off
