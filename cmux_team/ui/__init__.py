"""The front ends. Each is a thin layer over the actions and the views."""
