"""A task from `create-task` to its commit."""


def test_a_task_lands_as_one_commit_and_leaves_nothing_behind(project):
    project.start(check="test -f README.md")
    task = project.task("echo hello > hello.txt\necho 'I said hello' > $OUTPUT", title="Say hello")
    summary = project.wait(task)

    assert (project.root / "hello.txt").read_text() == "hello\n"
    assert project.landed() == [task]
    assert project.git("log", "-1", "--format=%s") == "Say hello"
    for fact in ("I said hello", "hello.txt", project.git("rev-parse", "HEAD"), "`test -f README.md` passed"):
        assert fact in summary
    assert project.branches() == []
    assert len(project.git("worktree", "list").splitlines()) == 1
    untracked = project.git("ls-files", "--others", "--exclude-standard").split()
    assert untracked == [
        ".team/.gitignore",
        ".team/format",
        ".team/tasks/001-say-hello.md",
        ".team/team.json",
    ]
    project.until(lambda: "001" not in project.tmux("list-windows", "-F", "#{window_name}"))
