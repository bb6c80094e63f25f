"""The client for asyncio. `scripts/make_sync.py` makes `_sync` from all of it but `runtime.py`."""
