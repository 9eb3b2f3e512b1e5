"""What the front ends show, with one module for each thing. A view never changes a task.

A view decides the facts, their order and their words. A front end only lays them out.
"""
