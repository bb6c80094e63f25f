"""The parts of compare.py. The rows of its table are in `starts`, `crowds` and `work`."""
