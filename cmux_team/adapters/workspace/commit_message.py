"""Chooses the message of each commit that the manager makes, so that the `commit-msg` hook accepts it."""

import re
import textwrap
from collections.abc import Iterator

from cmux_team.adapters.workspace.hooks import Hook, find_message_hook
from cmux_team.adapters.workspace.worktree import Worktree
from cmux_team.analysis.secrets import hide_secrets
from cmux_team.model.agent_output import read_section, read_short_summary
from cmux_team.model.candidate import KEY_TRAILER, TRAILER, Objection, ReworkReason, ReworkRequired
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines, one_line, printable
from cmux_team.store.runs import AgentFiles
from cmux_team.store.summaries import read_output
from cmux_team.store.team import git_folder

MAX_MESSAGE = 4000
MAX_SUBJECT = 72
COMMITS_TRIED = 3
_ENDS_WITH_TRAILERS = re.compile(r"\n(\n[\w-]+: .+)+\Z")


def choose_message(worktree: Worktree, settings: Settings) -> str:
    """The first that the hook accepts. The lead is asked for one once, at no cost of an attempt."""
    run, hook, refusal = worktree.run, find_message_hook(worktree), ""
    may_ask = run.needs_lead and ReworkReason.MESSAGE not in run.rework_reasons
    for message in _messages(worktree, settings, with_last_resort=not may_ask):
        if not hook:
            return message
        is_accepted, output = _try(hook, worktree, settings, message)
        if is_accepted:
            return message
        refusal = refusal or f"It refused {message.splitlines()[0]!r}:\n{last_lines(output, 40)}"
    cause = "the project's `commit-msg` hook refused the commit message"
    raise ReworkRequired(Objection(ReworkReason.MESSAGE, cause, refusal, costs_attempt=not may_ask))


def landing_message(worktree: Worktree, settings: Settings, summary: str) -> str:
    """The summary is its body, unless it has one already or the hook objects, as it may to long lines."""
    chosen, hook = choose_message(worktree, settings), find_message_hook(worktree)
    with_summary = [f"{chosen}\n\n{printable(summary)}"] if summary and "\n" not in chosen else []
    for text in (*with_summary, chosen):
        message = _with_trailers(text, worktree)
        if not hook:
            return message
        is_accepted, edited = _try(hook, worktree, settings, message)
        if is_accepted:  # a hook may add to it, as Gerrit's does
            return edited if all(f"\n{line}\n" in edited for line in message.splitlines()[-2:]) else message
    return message  # the hook objects only to our trailer, without which a landing cannot be found again


def _messages(worktree: Worktree, settings: Settings, *, with_last_resort: bool) -> Iterator[str]:
    run = worktree.run
    output = read_output(AgentFiles(worktree.team, run.lead_id).output)
    if given := _tidy(hide_secrets(settings, read_section(output, "Commit message"))):
        yield given
    title = printable(run.task.title)
    if title.endswith("…"):  # it was cut, as `import` cuts a long item
        sentence = one_line(hide_secrets(settings, read_short_summary(output))).partition(". ")[0]
        if (subject := _tidy(sentence.rstrip("."))) and len(subject) < len(title):
            yield subject
    yield title
    not_own = (worktree.state.merge_base_sha, run.premade.commit if run.premade else "")
    own_commits = ("HEAD", "--not", worktree.base_sha(), *filter(None, not_own))
    written = worktree.git("log", "-z", "--reverse", "--no-merges", "--format=%B", *own_commits, "--")
    yield from filter(None, map(_tidy, written.split("\0")[:COMMITS_TRIED]))
    if with_last_resort:  # Conventional Commits, the rule of most hooks
        yield textwrap.wrap(f"chore: {title[:1].lower()}{title[1:]}", MAX_SUBJECT)[0].rstrip(". ")


def _tidy(text: str) -> str:
    """Without Markdown's quoting, and without a trailer that would pass for another task's landing."""
    if fenced := re.search(r"^(```+|~~~+).*\n((?s:.*?))^\1", text, re.MULTILINE):
        text = fenced[2] if fenced.start() == 0 else text
    text = re.sub(r"\A`([^`\n]+)`$", r"\1", text.strip(), flags=re.MULTILINE)
    text = re.sub(rf"^({TRAILER}|{KEY_TRAILER}):.*\n?", "", text, flags=re.MULTILINE | re.IGNORECASE)
    return printable(text)[:MAX_MESSAGE].strip()


def _with_trailers(text: str, worktree: Worktree) -> str:
    trailers = [f"{KEY_TRAILER}: {worktree.run.key}", f"{TRAILER}: {worktree.run.id}"]
    separator = "\n" if _ENDS_WITH_TRAILERS.search(text) else "\n\n"
    return text + separator + "\n".join(trailers) + "\n"


def _try(hook: Hook, worktree: Worktree, settings: Settings, message: str) -> tuple[bool, str]:
    """Whether the hook accepts it; and the message as the hook left it, or else the hook's complaint."""
    path = git_folder(worktree.path) / "COMMIT_EDITMSG"
    path.unlink(missing_ok=True)  # an agent may have left a link there
    path.write_text(message.rstrip("\n") + "\n", encoding="utf-8")
    result = hook(settings, [str(path)])
    return (True, read_output(path)) if result.ok else (False, result.output)
