"""`delivery: "pr"`, from the push to the merge."""

import pytest

LOG = "2026-01-05T10:00:00.0Z FAILED test_greeting\n2026-01-05T10:00:01.0Z ##[error]Exit 1\nTidying up"
APPENDS = 'echo "try $LAUNCH" >> hello.txt; echo "It fixes #99" > $OUTPUT'


@pytest.fixture(autouse=True)
def _by_pull_request(project, github):
    project.configure(delivery="pr", check="test -f hello.txt")
    project.script("conductor", APPENDS)


def pushed(github, pull, text, name="hello.txt"):
    github.until(
        lambda: (
            name in github.git("ls-tree", pull.branch) and text in github.git("show", f"{pull.branch}:{name}")
        )
    )


def ends(github, task_id, status):
    github.until(lambda: github.local.state(task_id)["status"] == status)
    return github.local.state(task_id)


def test_an_issue_goes_to_a_pull_request_through_red_ci_to_merged_and_closed(project, github):
    issue = github.issue()
    project.start(max_conductors=1)
    pull = github.pull()
    assert (pull.title, pull.branch, pull.base) == (issue.title, "team/001-add-a-greeting", "main")
    assert f"Closes {issue.url}" in pull.body
    assert "fixes #99" not in pull.body
    project.wait(project.task("true"))  # so the waiting task holds no slot

    github.run_ci(pull, "FAILURE", LOG)
    pushed(github, pull, "try 2")
    told = project.prompts("001-conductor")[1]
    assert "\nFAILED test_greeting\n" in told
    assert "Tidying up" not in told
    assert (issue.state, project.state("001")["status"]) == ("OPEN", "assigned")

    github.run_ci(pull, "SUCCESS")
    github.merge(pull)
    github.until(lambda: issue.state == "CLOSED")
    work = {"kind": "pr", "branch": pull.branch, "sha": pull.merged, "prUrl": pull.url}
    assert project.state("001")["deliverable"] == work
    [summary] = issue.ours
    assert pull.url in summary
    assert (github.pulls, project.branches()) == ([pull], [])
    assert project.git("rev-parse", "HEAD", "origin/main").split() == [pull.merged] * 2
    assert (project.root / "hello.txt").read_text() == "try 1\ntry 2\n"


@pytest.mark.slow
def test_writers_comments_reach_the_lead_once_and_cost_no_attempt(project, github):
    project.script("conductor", f"{APPENDS}; git add .; git commit -qm Work $(first || echo --amend)")
    project.start(github=None, max_attempts=1).task(role=None)
    pull = github.pull()
    with github.lock:
        for _ in range(100):
            github.review(pull, "stranger", "CHANGES_REQUESTED", "Noise")
        github.review(pull, "writer", "APPROVED", "Noise")
        github.review(pull, "user", "PENDING", "Noise")
        github.review(pull, "writer", "CHANGES_REQUESTED", "Be warmer", [f"Point {n}." for n in range(101)])
        pull.comments.append(("stranger", "Noise"))
    pushed(github, pull, "try 2")
    pull.comments.append(("user", "And shorter"))
    pushed(github, pull, "try 3")

    _, second, third = project.prompts("001-conductor")
    assert "Be warmer" in second
    assert "hello.txt:1: Point 100." in second
    task_text, _, message = third.partition("[cmux-team message")
    assert "Be warmer" in task_text  # an earlier comment has become part of the task
    assert "And shorter" in message
    assert "Be warmer" not in message
    assert "Noise" not in second + third


@pytest.mark.slow
def test_a_conflict_with_the_remote_base_goes_to_the_lead_and_a_colleague_s_push_is_kept(project, github):
    project.script("conductor", "if first; then echo ours > hello.txt; else echo both > hello.txt; fi")
    project.start().task(role=None)
    pull = github.pull()
    with github.lock:
        github.push(pull.branch, {"extra.txt": "extra"})
        github.push("main", {"hello.txt": "theirs\n"})
    pushed(github, pull, "both")
    assert "conflicts with" in project.prompts("001-conductor")[1]
    github.merge(pull)
    ends(github, "001", "closed")
    assert (project.root / "extra.txt").exists()


@pytest.mark.slow
def test_a_checkout_in_the_way_is_left_alone_and_a_dependant_still_gets_the_work(project, github):
    project.start().task(role=None)
    project.task("cp hello.txt seen.txt", "--depends-on", 1)
    pull = github.pull()
    project.write({"hello.txt": "the user's own"})
    github.merge(pull)
    second = github.pull(1)
    assert github.git("show", f"{second.branch}:seen.txt") == "try 1"
    assert (project.root / "hello.txt").read_text() == "the user's own"
    assert "Run `git pull`" in project.wait(1)

    github.push("main", {"seen.txt": "theirs\n"})
    github.until(lambda: project.prompts("002-implementer")[1:])
    assert "conflicts with origin/main" in project.prompts("002-implementer")[1]


@pytest.mark.slow
def test_closed_unmerged_it_aborts_with_the_work_kept_and_a_restart_opens_another(project, github):
    project.start().task(role=None)
    pull = github.pull()
    pull.state = "CLOSED"
    assert "closed without being merged" in ends(github, "001", "aborted")["journal"]
    assert project.git("show", f"{pull.branch}:hello.txt") == "try 1"

    project.run("restart-task", 1, "--fresh")
    assert github.git("show", f"{github.pull(1).branch}:hello.txt") == "try 2"
    project.run("restart-task", 1)
    pushed(github, github.pull(1), "try 3")
    assert len(github.pulls) == 2


@pytest.mark.slow
def test_work_that_missed_the_merge_is_kept(project, github):
    project.script("conductor", f"first || gate mending; {APPENDS}")
    project.start().task(role=None)
    pull = github.pull()
    pull.comments.append(("writer", "One more thing"))
    github.until((project.scratch / "mending.reached").exists)
    github.merge(pull)
    project.open_gate("mending")
    assert f"{pull.branch}-unmerged" in ends(github, "001", "closed")["journal"]
    assert "try 2" in project.git("show", f"{pull.branch}-unmerged:hello.txt")
    assert len(github.pulls) == 1


@pytest.mark.slow
def test_red_ci_that_the_lead_leaves_shows_under_attention_and_costs_attempts(project, github):
    project.script("conductor", "echo hello > hello.txt")
    project.start(max_attempts=2).task(role=None)
    github.run_ci(github.pull(), "FAILURE")
    github.until(lambda: project.prompts("001-conductor")[1:])
    assert "CI is red" in project.attention("ci")["reason"]
    github.run_ci(github.pull(), "FAILURE")
    assert "Gave up at attempt 2: CI failed" in ends(github, "001", "aborted")["journal"]


@pytest.mark.slow
def test_the_user_s_unpushed_commits_are_not_published(project, github):
    project.commit({"private.txt": "not yet"})
    project.start().task(role=None)
    assert "git push origin main" in project.attention("github")["reason"]
    assert github.git("branch", "--format=%(refname:short)") == "main"
    project.git("push", "-q")
    assert github.git("diff", "--name-only", "main", github.pull().branch) == "hello.txt"


@pytest.mark.slow
def test_a_failure_in_github_s_merge_queue_goes_to_the_lead_with_its_log(project, github):
    project.start().task(role=None)
    pull = github.pull()
    github.run_ci(pull, "SUCCESS")
    github.remove_from_queue(pull, "failed_checks", log=LOG)
    pushed(github, pull, "try 2")
    prompt = project.prompts("001-conductor")[1]
    assert "In GitHub's merge queue" in prompt
    assert "\nFAILED test_greeting\n" in prompt


@pytest.mark.slow
def test_behind_its_base_it_is_updated_without_the_lead_and_a_blocking_rule_is_shown(project, github):
    github.requires_up_to_date = True
    project.start(max_attempts=1).task(role=None)
    pull = github.pull()
    with github.lock:
        pull.is_blocked, pull.review_decision = True, "REVIEW_REQUIRED"
        github.push("main", {"theirs.txt": "theirs"})
    pushed(github, pull, "theirs", "theirs.txt")
    [item] = github.until(lambda: project.status()["attention"])
    assert (item["kind"], item["task_id"]) == ("github", "001")
    assert f"{pull.url} needs an approving review" in item["reason"]
    pull.is_blocked = False
    github.until(lambda: not project.status()["attention"])
    github.merge(pull)
    ends(github, "001", "closed")
    assert len(project.prompts("001-conductor")) == 1
