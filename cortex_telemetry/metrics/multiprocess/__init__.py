"""The parts behind ``multiprocess``: finding a group, and publishing, reading and merging snapshots."""
