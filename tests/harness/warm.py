"""Getting Python to start warm, and telling whether it has."""

from typing import Any

from .basics import wait_for
from .host import Host, Word

# A Python expression.
IS_WARM = "'/dev/.arenite-warm/' in open('/proc/self/maps').read()"


def second_start(host: Host, *args: Word, **options: Any) -> dict[str, Any]:
    """The report of a run that follows one like it. The harness waits for memory files after each."""
    host.report(*args, **options)
    return host.report(*args, **options)


def warm_up(host: Host, *args: Word, **options: Any) -> dict[str, Any]:
    """Repeats a run until it starts warm, and returns that report."""

    def warm_report() -> dict[str, Any] | None:
        report = host.report(*args, **options)
        assert not report.get("cold_reason", "").startswith("it cannot be saved"), report
        return report if report["warm_start"] else None

    return wait_for(warm_report, "a warm start")
