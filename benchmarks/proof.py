"""Plays a repository's own history through a real team, to see what the gates hold and what they let land.

    python -m benchmarks.proof REPOSITORY --check COMMAND [--setup COMMAND] [--check-report GLOB]

Each change that came with tests is played as it was, and in three wrong ways. The scripted lead hands in the
same work again when it is sent back. The commands run with a scratch home. A landing counts as marked if the
report lists it among those to read.
"""

import argparse
import re
import subprocess
from collections import Counter
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.scratch import scratch_project
from cmux_team.adapters.workspace.variants import commit_part
from cmux_team.analysis.sources import is_source, is_test
from cmux_team.model.task import Status
from cmux_team.store.task_sync import read_tasks
from cmux_team.system.git import Git
from cmux_team.views.reading import is_to_read, reasons_to_read

RIGHT, LEFT_OUT, BROKEN = "As it was", "Source left out", "Narrow or broken"
UNTESTED = "Narrow or broken, and tests left out"
RESULTS = ("Landed", "Landed after going back", "Landed, marked", "Held")
CODE = re.compile(r"\s*(?!#|//|/?\*|\"\"\"|import\b|from\b)\S")
OPPOSITES = {"==": "!=", "!=": "==", "&&": "||", "||": "&&", " and ": " or ", " or ": " and ", " < ": " >= "}


class Play(NamedTuple):
    change: str  # the real commit
    way: str
    commit: str  # what the lead hands in
    with_tests: str  # that work with the real tests, which tell whether it is wrong


class Replay:
    def __init__(self, project, options):
        self.project, self.options, self.git = project, options, Git(project.root)
        self.git("fetch", "--quiet", "--update-shallow", str(options.repository), options.rev)
        self.tip = self.git("rev-parse", "FETCH_HEAD^{commit}")
        self.checkout, self.results = project.scratch / "checkout", {}
        self.git("worktree", "add", "--quiet", "--detach", str(self.checkout))

    def passes(self, commit):
        """Runs the check without the team."""
        if commit not in self.results:
            Git(self.checkout)("checkout", "--quiet", "--force", "--detach", commit)
            Git(self.checkout)("clean", "-fdxq")
            command = f"({self.options.setup or 'true'}) && ({self.options.check})"
            done = subprocess.run(command, shell=True, cwd=self.checkout, capture_output=True, timeout=600)
            self.results[commit] = done.returncode == 0
        return self.results[commit]

    def changes(self):
        """The plays of each change to code and tests, newest first, if the check passes on both its sides."""
        for line in self.git("rev-list", "--first-parent", "--min-parents=1", "--parents", self.tip).split(
            "\n"
        ):
            commit, parent, *_ = line.split()
            changes = self.git.changes(parent, commit)
            tests = [each.path for each in changes if is_test(each.path) and each.status != "D"]
            sources = [each for each in changes if is_source(each.path)]
            spoiled = tests and self._spoil_one([each for each in sources if each.status == "M"])
            if spoiled and self.passes(commit) and self.passes(parent):
                left_out = commit_part(self.git, commit, parent, [each.path for each in sources], {})
                broken = commit_part(self.git, commit, commit, [], spoiled)
                all_tests = [each.path for each in changes if is_test(each.path)]
                untested = commit_part(self.git, broken, parent, all_tests, {})
                yield [
                    Play(commit, RIGHT, commit, commit),
                    Play(commit, LEFT_OUT, left_out, left_out),
                    Play(commit, BROKEN, broken, broken),
                    Play(commit, UNTESTED, untested, broken),
                ]

    def _spoil_one(self, changes):
        for change in changes:
            old, new = (self.git("cat-file", "blob", sha) + "\n" for sha in (change.old_sha, change.new_sha))
            if text := spoil(old.splitlines(keepends=True), new.splitlines(keepends=True)):
                return {change.path: text}
        return {}

    def play(self, plays):
        """The task of each play. Its work is left on a branch, so that every play has its own base."""
        project, options, tasks = self.project, self.options, {}
        for play in plays:
            base = f"before-{play.change}"
            self.git("branch", "--force", base, f"{play.change}^")
            script = f"git read-tree -u --reset {play.commit}"
            tasks[project.task(script, "--base-branch", base, title=play.way)] = play
        commands = {"setup": options.setup, "check": options.check, "check_report": options.check_report}
        unmeasured = {"protected": [], "guard_secrets": False, "max_attempts": 1, "delivery": "branch"}
        project.start(base_branch=f"before-{plays[0].change}", min_proof="reached", **commands, **unmeasured)

        def has_ended():
            waiting = {
                item["task_id"] for item in project.status()["attention"] if item["kind"] == "approval"
            }
            return all(
                each in waiting or project.state(each)["status"] in ("closed", "aborted") for each in tasks
            )

        project.until(has_ended, timeout=600 * len(tasks))
        return tasks

    def result(self, task):
        entry = read_tasks(self.project.team)[task]
        if entry.status is not Status.CLOSED:
            return "Held"
        if is_to_read(entry):
            return "Landed, marked"
        return RESULTS[len(self.project.prompts(f"{task}-implementer")) > 1]


def spoil(old, new):
    """The new text without its last hunk of code. An only hunk gets a wrong operator, or loses a line."""
    hunks = [
        (slice(start, end), slice(new_start, new_end))
        for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new, False).get_opcodes()
        if kind != "equal" and any(map(CODE.match, old[start:end] + new[new_start:new_end]))
    ]
    if not hunks:
        return ""
    before, after = hunks[-1]
    added = [index for index in range(after.start, after.stop) if CODE.match(new[index])]
    operators = [(index, word) for index in added for word in OPPOSITES if word in new[index]]
    if len(hunks) > 1 or not added:
        new[after] = old[before]
    elif operators:
        index, word = operators[0]
        new[index] = new[index].replace(word, OPPOSITES[word], 1)
    else:
        del new[added[-1]]
    return "".join(new)


def report(replay, tasks):
    counts, proofs = Counter(), Counter()
    reasons = {item["task_id"]: item["reason"] for item in replay.project.status()["attention"]}
    for task, play in tasks.items():
        result, entry = replay.result(task), read_tasks(replay.project.team)[task]
        counts[play.way, result] += 1
        if play.way == RIGHT:
            proofs[str(entry.proof)] += 1
            if result != "Landed":
                print(f"{play.change[:9]}: {result}: {reasons.get(task) or reasons_to_read(entry)!r}")
        elif result in RESULTS[:2] and not replay.passes(play.with_tests):
            counts[play.way, "missed"] += 1
    print(f"| Played | {' | '.join(RESULTS)} | Landed unmarked, though its real tests fail |")
    print("|---" * (len(RESULTS) + 2) + "|")
    for way in (RIGHT, LEFT_OUT, BROKEN, UNTESTED):
        print(f"| {way} | {' | '.join(str(counts[way, result]) for result in (*RESULTS, 'missed'))} |")
    print(f"Proof of the right changes: {dict(proofs)}. To go on: --rev {play.change}^")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", type=lambda text: Path(text).resolve())
    parser.add_argument("--check", required=True)
    parser.add_argument("--setup")
    parser.add_argument("--check-report")
    parser.add_argument("--rev", default="HEAD", help="the newest commit to look at")
    parser.add_argument("--count", type=int, default=20, help="how many changes to play")
    options = parser.parse_args()
    options.rev = Git(options.repository)("rev-parse", f"{options.rev}^{{commit}}")
    with scratch_project() as project:
        replay = Replay(project, options)
        if not (plays := [play for change in islice(replay.changes(), options.count) for play in change]):
            parser.exit(1, "No commit changes both code and tests, and passes the check before and after.\n")
        report(replay, replay.play(plays))


if __name__ == "__main__":
    main()
