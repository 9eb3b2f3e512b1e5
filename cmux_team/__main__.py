"""`python -m cmux_team`."""

from cmux_team.cli.main import main

main()
