"""The loops, planner and emulator that the GPU languages share."""
