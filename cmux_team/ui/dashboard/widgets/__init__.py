"""The widgets. They draw what they are given, and read nothing."""
