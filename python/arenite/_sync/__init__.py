"""The blocking client. Only `runtime.py` is written here: `scripts/make_sync.py` makes the rest from
`_async`."""
