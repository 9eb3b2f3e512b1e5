"""The scripted GitHub's answer to each of our GraphQL operations, in the shape of the published schema."""

from tests.support.github_server import Refusal

REPOSITORY_ID = "R_widgets"
PROJECT = 5


def page(nodes, after=None):
    start = int(after or 0)
    info = {"hasNextPage": start + 100 < len(nodes), "endCursor": str(start + 100) if nodes else None}
    return {"pageInfo": info, "nodes": nodes[start : start + 100]}


class Replies:
    """One method for each operation, named after it."""

    def __init__(self, github):
        self.github = github

    def answer(self, operation, variables):
        method = getattr(self, "".join(f"_{c.lower()}" if c.isupper() else c for c in operation)[1:])
        if "owner" not in variables:
            return method(**variables.get("input", variables))
        name = f"{variables.pop('owner')}/{variables.pop('name')}"
        if name not in self.github.names:
            raise Refusal("NOT_FOUND", f"Could not resolve to a Repository with the name '{name}'.")
        return {"repository": method(**variables)}

    def viewer(self):
        return {"viewer": {"login": self.github.viewer}}

    def repository_id(self):
        return {"id": REPOSITORY_ID}

    def issue(self, number):
        if number not in self.github.issues:
            raise Refusal("NOT_FOUND", f"Could not resolve to an Issue with the number of {number}.")
        return {"issue": self._whole(self.github.issues[number])}

    def issues(self, ids):
        assert len(ids) <= 100
        return {"nodes": [self._whole(self.github.node(each)) for each in ids]}

    def labelled(self, label, after=None):
        found = [
            each for each in self.github.issues.values() if label in each.labels and each.state == "OPEN"
        ]
        return {"issues": page([self._listed(each) for each in found], after)}

    def authored(self, login, after=None):
        found = [each for each in self.github.issues.values() if each.author == login]
        return {"issues": page([self._listed(each) | {"body": each.body} for each in found], after)}

    def project_id(self, number):
        return self._project(number, {"id": "PVT_5"})

    def project_items(self, number, after=None):
        contents = [self._listed(each) if hasattr(each, "id") else each for each in self.github.project]
        return self._project(number, {"items": page([{"content": each} for each in contents], after)})

    def more_comments(self, id, after):  # noqa: A002
        return {"node": {"comments": page(self._comments(self.github.node(id)), after)}}

    def pulls_from(self, branch, after=None):
        nodes = [
            {"url": pull.url, "state": pull.state, "body": pull.body, "isCrossRepository": False}
            for pull in self.github.pulls
            if pull.branch == branch
        ]
        return {"pullRequests": page(nodes, after)}

    def pull(self, number):
        pull = self.github.node(f"N_{number}")
        head = self.github.head(pull)
        facts = {"id": pull.id, "url": pull.url, "state": pull.state, "headRefOid": head}
        facts |= {"baseRefName": pull.base, "mergeable": self.github.mergeable(pull)}
        facts |= {"mergeCommit": pull.merged and {"oid": pull.merged}}
        facts |= {"statusCheckRollup": self._rollup(head), "comments": page(self._comments(pull))}
        facts |= {"mergeStateStatus": self.github.merge_state(pull), "reviewDecision": pull.review_decision}
        facts |= {"isDraft": pull.is_draft, "isInMergeQueue": pull.is_queued} | self._timeline(pull)
        return {"pullRequest": facts | {"reviews": page(self._reviews(pull))}}

    def more_reviews(self, id, after):  # noqa: A002
        return {"node": {"reviews": page(self._reviews(self.github.node(id)), after)}}

    def more_review_comments(self, id, after):  # noqa: A002
        review = next(each for pull in self.github.pulls for each in pull.reviews if each["id"] == id)
        return {"node": {"comments": page(review["comments"], after)}}

    def checks(self, id, after=None):  # noqa: A002
        return {"node": {"contexts": page(self.github.checks[id], after)}}

    def add_comment(self, **fields):
        subject = self.github.node(fields["subjectId"])
        if subject.is_locked:
            raise Refusal("UNPROCESSABLE", "Unable to create comment because issue is locked.")
        subject.comments.append((self.github.viewer, fields["body"]))
        return {"addComment": {"subject": {"id": subject.id}}}

    def close_issue(self, **fields):
        issue = self.github.node(fields["issueId"])
        issue.state, issue.reason = "CLOSED", fields["stateReason"]
        return {"closeIssue": {"issue": {"id": issue.id}}}

    def create_issue(self, title, body, **fields):
        issue = self.github.issue(title, body, labels=(), author=self.github.viewer)
        return {"createIssue": {"issue": self._listed(issue)}}

    def add_project_v2_item_by_id(self, **fields):
        if (issue := self.github.node(fields["contentId"])) not in self.github.project:
            self.github.project.append(issue)
        return {"addProjectV2ItemById": {"item": {"id": f"PVTI_{issue.number}"}}}

    def create_pull_request(self, title, body, **fields):
        """Unlike GitHub it would open a second from one branch, so that a test sees the attempt."""
        pull = self.github.open_pull(title, body, fields["headRefName"], fields["baseRefName"])
        return {"createPullRequest": {"pullRequest": {"url": pull.url}}}

    def _rollup(self, commit):
        if commit not in self.github.checks:
            return None
        states = {check.get("conclusion", check.get("state")) for check in self.github.checks[commit]}
        if None in states:
            return {"id": commit, "state": "PENDING"}
        return {"id": commit, "state": "SUCCESS" if states == {"SUCCESS"} else "FAILURE"}

    def _timeline(self, pull):
        removals, latest = [], "PURC_1"
        if removal := pull.removal:
            commit = {"statusCheckRollup": self._rollup(removal["id"])}
            removals = [{"id": removal["id"], "reason": removal["reason"], "beforeCommit": commit}]
            if removal["head"] == pull.last_head:
                latest = removal["id"]
        return {"lastRemoval": {"nodes": removals}, "lastRemovalOrPush": {"nodes": [{"id": latest}]}}

    def _project(self, number, fields):
        if number != PROJECT:
            raise Refusal("NOT_FOUND", f"Could not resolve to a ProjectV2 with the number {number}.")
        return {"owner": {"projectV2": fields}}

    def _listed(self, issue):
        url = f"https://github.com/{self.github.names[-1]}/issues/{issue.number}"
        facts = {"id": issue.id, "number": issue.number, "url": url, "title": issue.title}
        return facts | {"state": issue.state, "repository": {"id": issue.repository}}

    def _whole(self, issue):
        more = {"body": issue.body, "stateReason": issue.reason, "comments": page(self._comments(issue))}
        return self._listed(issue) | more

    def _comments(self, subject):
        return [
            {"id": f"IC_{subject.number}_{place}", "body": body, "author": login and {"login": login}}
            | {"viewerDidAuthor": login == self.github.viewer, "isMinimized": False}
            for place, (login, body) in enumerate(subject.comments)
        ]

    def _reviews(self, pull):
        return [review | {"comments": page(review["comments"])} for review in pull.reviews]
