"""The parts of the screen. They draw what they are given, and read nothing."""
