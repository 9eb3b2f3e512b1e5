"""Runs `cmux-team prompt` and `cmux-team skills` as a user does."""

import subprocess


def cmux_team(*args, stdin="", code=0, cwd=None):
    done = subprocess.run(["cmux-team", *map(str, args)], input=stdin.encode(), capture_output=True, cwd=cwd)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == code, done.stdout + done.stderr
    return done
