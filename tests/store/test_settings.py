"""`team.json` as people write it."""

import pytest

from cmux_team.errors import TeamError
from cmux_team.model.settings import Settings
from cmux_team.store.settings import load_settings


def load(project, text):
    project.team.settings_file.write_bytes(text.encode())
    return load_settings(project.team)


@pytest.mark.parametrize("text", ["{}", '\ufeff\r\n{"check": null,\r\n"trace": {"keep_days": null}}\r\n'])
def test_empty_and_null_mean_the_defaults(project, text):
    assert load(project, text) == Settings()


def test_letter_case_and_a_lone_value_are_forgiven_but_names_are_kept(project):
    text = (
        '{"Delivery": "Squash", "COPY": ".env", "agents": {"Mine": {"Kind": "Claude", "env": {"Key": "V"}}}}'
    )
    settings = load(project, text)
    assert (settings.delivery, settings.copy, settings.agents["Mine"].env) == (
        "squash",
        (".env",),
        {"Key": "V"},
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{\n"chek": "x"}', "line 2: .*Did you mean 'check'"),
        ('{\n"budget": {\n"day": 1}}', 'line 3: "budget.day"'),
        ('{\n"check": "a",}', "line 2: this is not valid JSON"),
        ('{"check": "a", "check": "b"}', "given twice"),
        ('{"max_conductors": 0}', "greater than or equal to 1"),
        ('{"max_attempts": true}', "should be a number"),
        ('{"agent": "cluade"}', "Did you mean 'claude'"),
        ('{"agents": {"a": {"kind": "command"}}}', 'needs "command"'),
        ("[]", "one JSON object"),
        pytest.param("[" * 100_000, "too deep", id="deep"),
    ],
)
def test_a_fault_is_named_with_its_line(project, text, words):
    with pytest.raises(TeamError, match=words):
        load(project, text)
