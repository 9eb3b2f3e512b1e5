"""A pull request, in the terms that any forge has."""

from typing import NamedTuple


class PullStatus(NamedTuple):
    url: str
    head: str
    base: str  # the branch, which a person can change on the forge
    is_merged: bool
    is_closed: bool  # without being merged
    merge_commit: str  # empty until the forge has said which it is
    needs_base: bool  # it conflicts with its base, or a rule wants it up to date
    is_red: bool  # CI has failed on `head`
    obstacle: str  # why a person must act before it can be merged, and what to do
