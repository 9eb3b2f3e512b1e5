"""`iterate` and `review`: working from a GitHub issue or Project until it is done."""
