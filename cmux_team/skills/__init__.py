"""Agent Skills: find, validate, install and run them, and give them to agents. A role is a skill too."""
