"""Each kind of agent program, behind one protocol."""
