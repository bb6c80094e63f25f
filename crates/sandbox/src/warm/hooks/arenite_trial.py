"""Tries a new memory file, whose path is the argument. The exit code is 3 if all is well."""

import sys

with open("/proc/self/maps", "rb") as maps:
    is_warm = sys.argv[1].encode() in maps.read()
del maps
raise SystemExit(3 if is_warm else 1)
