"""A scripted GitHub: one repository with issues, a Project and pull requests, over a real bare remote."""

import re
import threading
from dataclasses import dataclass, field
from itertools import count
from tempfile import mkdtemp
from urllib.parse import unquote

from cmux_team.store.github import request_poll
from tests.support.github_replies import REPOSITORY_ID, Replies
from tests.support.github_server import Server

URL = "https://github.com/acme/widgets"
LABEL = "team"
PERMISSIONS = {"user": "admin", "writer": "write", "stranger": "read"}


@dataclass(eq=False)
class Thread:
    """An issue or a pull request."""

    number: int
    url: str
    title: str
    body: str
    author: str = "user"
    state: str = "OPEN"
    reason: str | None = None
    labels: tuple = ()
    is_locked: bool = False
    repository: str = REPOSITORY_ID
    comments: list = field(default_factory=list)  # of (login, text)
    reviews: list = field(default_factory=list)
    branch: str = ""
    base: str = ""
    last_head: str = ""
    merged: str | None = None
    is_draft: bool = False
    is_blocked: bool = False
    review_decision: str | None = None
    is_queued: bool = False
    removal: dict | None = None  # from the merge queue

    @property
    def id(self):
        return f"N_{self.number}"

    @property
    def ours(self):
        return [text for login, text in self.comments if login == "user" and text.startswith("<!--")]


class GitHub:
    def __init__(self, project, socket):
        self.local, self.viewer, self.names = project, "user", ["acme/widgets"]
        self.issues, self.pulls, self.project = {}, [], []
        self.checks, self.logs = {}, {}
        self.requires_up_to_date = False
        self.lock, self._numbers = threading.RLock(), count(1)
        self.bare, self.clone = (project.root.with_name(name) for name in ("remote.git", "colleague"))
        project.git("init", "-q", "--bare", self.bare)
        project.git("remote", "add", "origin", f"{URL}.git")
        project.git("config", f"url.{self.bare}.insteadOf", f"{URL}.git")
        project.git("push", "-q", "-u", "origin", "main")
        self.graphql = Replies(self).answer
        self.server = Server(socket, self)

    def until(self, condition):
        """Wait, asking the team to look again whenever it has gone quiet, as `github sync` does."""
        looks, seen = count(), []

        def look():
            if next(looks) % 10 == 0:
                if seen[-1:] in ([], [len(self.server.calls)]):
                    request_poll(self.local.team)
                seen.append(len(self.server.calls))
            return condition()

        return self.local.until(look)

    def node(self, node_id):
        return next(each for each in (*self.issues.values(), *self.pulls) if each.id == node_id)

    def issue(self, title="Add a greeting", body="Say hello.", *, labels=(LABEL,), author="stranger", **more):
        with self.lock:
            number = next(self._numbers)
            url = f"{URL}/issues/{number}"
            self.issues[number] = Thread(number, url, title, body, author, labels=labels, **more)
        return self.issues[number]

    def open_pull(self, title, body, branch, base):
        number = next(self._numbers)
        self.pulls.append(Thread(number, f"{URL}/pull/{number}", title, body, branch=branch, base=base))
        self.head(self.pulls[-1])
        return self.pulls[-1]

    def pull(self, place=0):
        """Wait for a pull request."""
        return self.until(lambda: self.pulls[place:])[0]

    def git(self, *args):
        return self.local.git(*args, cwd=self.bare)

    def head(self, pull):
        if pull.state == "OPEN":
            pull.last_head = self.git("rev-parse", f"refs/heads/{pull.branch}")
        return pull.last_head

    def merged_tree(self, base, head):
        """In a worktree, since `merge-tree --write-tree` needs git 2.38."""
        folder = mkdtemp(dir=self.bare.parent)
        self.git("worktree", "add", "-q", "--detach", folder, base)
        self.local.git("merge", "-q", "--squash", head, cwd=folder)
        return self.local.git("write-tree", cwd=folder)

    def mergeable(self, pull):
        try:
            self.merged_tree(pull.base, pull.last_head)
        except AssertionError:
            return "CONFLICTING"
        return "MERGEABLE"

    def merge_state(self, pull):
        if self.requires_up_to_date and self.git("rev-list", f"{pull.last_head}..{pull.base}"):
            return "BEHIND"
        return "BLOCKED" if pull.is_blocked else "CLEAN"

    def remove_from_queue(self, pull, reason, log=None):
        """With a log, CI has failed on the queue's temporary merge."""
        with self.lock:
            event_id = f"RFMQE_{next(self._numbers)}"
            if log is not None:
                self.run_ci(pull, "FAILURE", log, commit=event_id)
            pull.is_queued = False
            pull.removal = {"id": event_id, "reason": reason, "head": self.head(pull)}

    def merge(self, pull):
        """By squashing, so that the task's own commits never reach the base."""
        with self.lock:
            tree = self.merged_tree(pull.base, self.head(pull))
            pull.merged = self.git("commit-tree", "-p", pull.base, "-m", pull.title, tree)
            self.git("update-ref", f"refs/heads/{pull.base}", pull.merged)
            self.git("update-ref", "-d", f"refs/heads/{pull.branch}")
            pull.state = "MERGED"

    def push(self, branch, files):
        """A colleague's commit."""
        if not self.clone.exists():
            self.local.git("clone", "-q", self.bare, self.clone)
        self.local.git("fetch", "-q", cwd=self.clone)
        self.local.git("checkout", "-q", "--detach", f"origin/{branch}", cwd=self.clone)
        for name, text in files.items():
            (self.clone / name).write_text(text)
        for command in (
            ("add", "."),
            ("commit", "-qm", "Theirs"),
            ("push", "-q", "origin", f"HEAD:{branch}"),
        ):
            self.local.git(*command, cwd=self.clone)

    def run_ci(self, pull, conclusion, log="", *, annotations=(), commit=None):
        """A conclusion of None is a job that still runs."""
        job = next(self._numbers)
        self.logs[str(job)] = log
        run = {"id": f"CR_{job}", "name": "tests", "conclusion": conclusion, "title": None, "summary": None}
        status = {"id": "SC_1", "context": "lint", "state": "SUCCESS", "targetUrl": None, "description": None}
        run["detailsUrl"] = f"{URL}/actions/runs/1/job/{job}"
        run["annotations"] = {"nodes": [{"message": text} for text in annotations]}
        self.checks[commit or self.head(pull)] = [run, status]

    def review(self, pull, login, state, body, remarks=()):
        place = {"path": "hello.txt", "line": 1, "originalLine": 1, "isMinimized": False}
        review = {"id": f"PRR_{next(self._numbers)}", "state": state, "body": body, "isMinimized": False}
        comments = [place | {"body": text} for text in remarks]
        pull.reviews.append(review | {"author": {"login": login}, "comments": comments})

    def rest(self, path):
        person = re.fullmatch(r"/repos/acme/\w+/collaborators/(.+)/permission", path)
        if person and (level := PERMISSIONS.get(unquote(person[1]))):
            return 200, {}, {"permission": level, "role_name": level, "user": None}
        if job := re.fullmatch(r"/repos/acme/widgets/actions/jobs/(\d+)/logs", path):
            return 302, {"Location": f"/log/{job[1]}"}, ""
        if path.startswith("/log/"):
            return 200, {}, self.logs[path.removeprefix("/log/")]
        return 404, {}, {"message": "Not Found"}
