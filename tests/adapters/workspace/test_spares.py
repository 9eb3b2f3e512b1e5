"""A reused worktree is the same as a new one."""

import pytest

FILES = {f"src/part{number // 20}/file{number}": f"{number}\n" for number in range(300)}
MESS = """
    echo edit > src/part0/file0; git update-index --assume-unchanged src/part0/file0
    rm src/part0/file1; git update-index --skip-worktree src/part0/file1
    cp -p src/part0/file2 .time; echo X > src/part0/file2; touch -r .time src/part0/file2
    chmod 400 src/part0/file3; chmod 500 src/part1; mv src/part2 ignored
    git init -q src/part3; echo 'gitdir: x' > src/part4/.git; mkfifo src/pipe; mkdir empty
    echo staged > staged; git add staged; git bisect start; git update-ref refs/worktree/x HEAD
"""
DESCRIBE = """
    find . -path ./.team -prune -o -path ./.git -prune -o -exec ls -ld {} + | awk '{print $1, $NF}' | sort
    find src -type f | sort | xargs cat | cksum
    git ls-files -v | cut -c1 | sort | uniq -c; git status --short --ignored; git for-each-ref refs/worktree
    ls "$(git rev-parse --git-dir)"
"""


@pytest.mark.parametrize("tracked", [{}, {".team/tasks/001-a.md": "# A\n"}])
def test_a_reused_worktree_carries_nothing_over(project, worktrees, tracked):
    project.commit(FILES | tracked | {".gitignore": "ignored\n"})
    first = worktrees.start()
    untouched = (first.path / "src/part5/file100").stat().st_ctime_ns
    first.sh(MESS)
    project.git("rm", "-q", "src/part6/file120")
    project.commit({"src/part6/file121": "newer\n", "src/new": "new\n"})
    new = worktrees.start()
    first.remove()
    reused = worktrees.start()
    assert (reused.path / "src/part5/file100").stat().st_ctime_ns == untouched
    assert reused.sh(DESCRIBE) == new.sh(DESCRIBE)
    reused.sh("touch work")
    assert reused.land() == ["work"]


def test_files_are_written_again_when_their_attributes_have_changed(project, worktrees):
    project.commit(FILES)
    worktrees.start("echo 'file100 eol=crlf' > src/.gitattributes").land()
    assert (worktrees.start().path / "src/part5/file100").read_bytes() == b"100\r\n"
