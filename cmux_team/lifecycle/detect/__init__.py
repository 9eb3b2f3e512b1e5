"""Works out a project's `setup` and `check` from its files, for `init` and `doctor`."""
