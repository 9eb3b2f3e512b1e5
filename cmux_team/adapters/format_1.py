"""Upgrades a task that version 0.1 left running.

That version ran checks and reviews in the task's own worktree, and counted revisions where we hash content.
"""

from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from cmux_team.adapters.environment import process_tag
from cmux_team.adapters.workspace.commits import change_id
from cmux_team.adapters.workspace.worktree import Worktree, delete
from cmux_team.model.agent import AgentState
from cmux_team.model.candidate import Pass, ReworkReason
from cmux_team.model.run import RUN_FORMAT, Phase, Run, StoredPass
from cmux_team.model.text import valid_text
from cmux_team.store.files import read_record
from cmux_team.store.runs import read_agent, run_folder, save_agent, save_run
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.system import process_tree


class _OldFields(Struct):
    """The parts of the old `run.json` that `Run` no longer has."""

    fork: str = ""
    copied: list[str] = []
    set_up: list[str] = []
    furnished: list[str] = []
    before_setup: tuple[list[str], list[str]] | None = None
    tainted: bool = False  # a check or a Reviewer may have changed the worktree
    reviewer: str = ""
    reviewed: int = 0
    told_of_red_base: bool = False


def upgrade_run(team: Team, run: Run) -> None:
    """The record is written last, so after a kill all of this is simply done again."""
    if run.format >= RUN_FORMAT:
        return
    old = read_record(run_folder(team, run.id) / "run.json", _OldFields) or _OldFields()
    _stop_check_and_review(team, run, old)
    _upgrade_worktree(Worktree(team, run), old)
    if run.candidate:
        changes = Worktree(team, run).repository.changes(run.candidate.base, run.candidate.head)
        files = tuple(valid_text(change.path) for change in changes)
        run.candidate = replace(
            run.candidate, change_id=change_id(changes), first_head=run.candidate.head, files=files
        )
        _keep_passes(team, run, old, run.candidate.change_id)
    if old.told_of_red_base:
        run.rework_reasons = [ReworkReason.RED_BASE]
    if run.has_unmerged_work is None:
        run.unmerged_files = []
    run.is_resumed = bool(run.previous_result)
    run.format = RUN_FORMAT
    save_run(team, run)


def _stop_check_and_review(team: Team, run: Run, old: _OldFields) -> None:
    process_tree.kill_tagged(process_tag(team, run.id, "(shell)"))
    if old.reviewer and (reviewer := read_agent(team, f"{run.id}-{old.reviewer}")):
        process_tree.kill_tagged(process_tag(team, run.id, old.reviewer))
        reviewer.launch, reviewer.reviews = "", "an earlier version's candidate"
        reviewer.set_state(AgentState.KILLED)
        save_agent(team, reviewer)


def _upgrade_worktree(worktree: Worktree, old: _OldFields) -> None:
    run, state = worktree.run, worktree.state
    state.merge_base_sha, state.copied = old.fork, old.copied
    state.excluded, state.setup_outputs = old.set_up, old.furnished
    state.dirty_before_setup = [*old.before_setup[0], *old.before_setup[1]] if old.before_setup else None
    worktree.save_state()
    base_check = Path(f"{run.worktree}-base")
    if base_check.exists():
        delete(base_check)
        worktree.repository.run("worktree", "remove", "--force", "--force", str(base_check))
    stash = worktree.path.with_suffix(".ignored")  # where ignored files waited during the check
    if worktree.is_valid and run.has_unmerged_work is None:
        if old.tainted and run.candidate and run.phase not in (Phase.PREPARING, Phase.WORKING):
            worktree.reset(run.candidate.head)
        for path in stash.glob("*"):
            target = worktree.path / unquote(path.name)
            if target.parent.is_dir() and target.parent.resolve().is_relative_to(worktree.path):
                delete(target)
                path.rename(target)
    delete(stash)


def _keep_passes(team: Team, run: Run, old: _OldFields, key: str) -> None:
    """A review or an approval holds. A check does not: it ran among the agents' files."""
    if run.phase in (Phase.PREPARING, Phase.WORKING, Phase.COMMITTING):
        return  # the revision may be ahead of the candidate
    if old.reviewed == run.revision:
        run.passes["review"] = StoredPass(key, Pass("Approved."))
    entry = read_tasks(team).entries.get(run.id)
    if (
        entry
        and (approval := entry.approval)
        and approval.revision == run.revision
        and not approval.rejection
    ):
        run.passes["approval"] = StoredPass(key, Pass("Approved by a person."))
