"""Skills on their whole way: through the real manager, to the requests that the real Claude Code sends."""

import json
import re

from tests.support.messages_api import tool
from tests.support.protocol import report
from tests.support.skill_files import write as write_file
from tests.support.skill_files import write_skill


def test_of_a_hundred_skills_only_the_one_in_use_is_sent(project, claude):
    for number in range(100):
        write_file(write_skill(project.team.skills / f"s{number}") / "detail.md", f"Detail of s{number}.")

    def read_detail(turn):
        folder = re.search(r"Base directory for this skill: (.*)", turn.news)[1]
        return tool("Read", file_path=f"{folder}/detail.md")

    claude.scripts["implementer"] = [tool("Skill", skill="team:s42"), read_detail, report(), "Done"]
    project.start().wait(project.task())

    requests = [turn.everything for turn in claude.heard("implementer")[:3]]
    levels = (r"Handles the s\d+ reports", r"Body of s\d+", r"Detail of s\d+")
    counts = [[len(re.findall(level, request)) for level in levels] for request in requests]
    assert counts == [[100, 0, 0], [100, 1, 0], [100, 1, 1]]
    assert "Body of s42." in requests[1]


def test_a_skill_from_a_git_marketplace_reaches_an_agent(project, claude, tmp_path):
    market = tmp_path / "market"
    write_skill(market / "skills/pdf")
    listing = {"name": "market", "plugins": [{"name": "office", "source": "./"}]}
    write_file(market / ".claude-plugin/marketplace.json", json.dumps(listing))
    for step in (["init"], ["add", "-A"], ["commit", "-m", "Offer a skill"]):
        project.git(*step, cwd=market)
    project.run("skills", "add", market.as_uri(), "--plugin", "office")

    claude.scripts["implementer"] = [tool("Skill", skill="team:pdf"), report(), "Done"]
    project.start().wait(project.task())

    first, second, *_ = (turn.everything for turn in claude.heard("implementer"))
    assert "Handles the pdf reports" in first
    assert ["Body of pdf." in request for request in (first, second)] == [False, True]
