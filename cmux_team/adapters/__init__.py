"""What connects the engine to real programs: git, agent CLIs, shells and GitHub."""
