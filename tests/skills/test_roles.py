import pytest

from cmux_team.errors import TeamError
from cmux_team.skills.discovery import PROTOCOL, find_role, list_roles, protocol
from tests.support.skill_files import SOUND, write_skill


def test_a_project_replaces_a_role_which_its_alias_then_means(team):
    write_skill(team.roles / "implementer", body="Ours")
    assert find_role(team, "IMPL").body == "Ours\n"


def test_a_role_is_named_safely_after_its_folder(team):
    write_skill(team.roles / "Security Audit", SOUND.replace("name: NAME", "name: ../$(x)"))
    assert find_role(team, "security audit").name == "security-audit"
    assert "security-audit" in [role.name for role in list_roles(team)]
    write_skill(team.roles / "監査")
    with pytest.raises(TeamError, match="a-z, digits and hyphens"):
        find_role(team, "監査")


def test_an_unknown_role_gets_the_nearest_name(team):
    write_skill(team.roles / "auditor")
    with pytest.raises(TeamError, match="Did you mean 'auditor'"):
        find_role(team, "auditer")


def test_the_protocol_can_be_replaced_and_is_no_role(team):
    write_skill(team.roles / PROTOCOL, body="Ours")
    assert protocol(team).body == "Ours\n"
    assert PROTOCOL not in [role.name for role in list_roles(team)]
    with pytest.raises(TeamError, match="no role"):
        find_role(team, PROTOCOL)
