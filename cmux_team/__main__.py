"""`python -m cmux_team`."""

from cmux_team.ui.cli.main import main

main()
