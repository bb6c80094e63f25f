"""A terminal's screen, as the server emulates it."""

import base64
import contextlib
import json

from harness.basics import wait_for


def start(server, box, script: str, *args: str, cols: int = 10, rows: int = 2) -> str:
    """Returns the command's route."""
    commands = f"/arenite/v1/{box.name}/commands"
    new = {"cmd": "bash", "args": ["-c", script, "bash", *args], "pty": {"cols": cols, "rows": rows}}
    return f"{commands}/{server.json('POST', commands, new)['command_id']}"


def rows_of(server, command: str, cols: int = 10, rows: int = 2, history: str = "false") -> list[str]:
    """Applies the frames as a client does, up to the command's end."""
    shown: list[str] = []
    frames = server.request("GET", f"{command}/screen", cols=cols, rows=rows, history=history)[2]
    for frame in map(json.loads, frames.splitlines()):
        total = frame["history"] + frame["rows"]
        shown = ["?"] * total if frame["fresh"] else (shown + ["?"] * frame["scrolled"])[-total:]
        for line in frame["lines"]:
            shown[frame["history"] + line["row"]] = "".join(span["text"] for span in line["spans"])
    assert frame["ended"]
    return shown


@contextlib.contextmanager
def frames_of(server, command: str):
    """The open stream, at a width of 9."""
    with contextlib.closing(server.connection()) as connection:
        headers = {"Authorization": f"Bearer {server.token}"}
        connection.request("GET", f"{command}/screen?cols=9&rows=2", headers=headers)
        yield connection.getresponse()


def last_screen(server, box, printed: str) -> list[str]:
    return rows_of(server, start(server, box, 'printf "$1"', printed))


def test_counts_are_cut_to_three_digits_and_modes_are_not(server, box):
    assert last_screen(server, box, "a\x1b[65535b") == ["a" * 10, "a" * (656 % 10)]
    assert last_screen(server, box, "a\x1b[65534b") == ["a" * 10, "a" * (656 % 10)]
    for mode in (47, 1047, 1049):
        assert last_screen(server, box, f"kept\x1b[?{mode}hgone\x1b[?{mode}l") == ["kept", ""]


def test_a_row_has_the_text_that_was_printed(server, box):
    for printed, row in {
        "a  ": "a  ",
        "ab\b \b": "a",
        "a\tb": "a\tb",
        "\x1b[44ma\x1b[K": "a",
        "a\x1b[2Cb": "a  b",
        "\x1b(0lqk\x1b(Bq": "┌─┐q",
        "\x1b)0\x0ex\x0fx": "│x",
        "a日本": "a日本",
        "e" + "\u0301" * 5000: "e" + "\u0301" * 8,
        "\x1b]0;" + "t" * 5000 + "\aa": "a",
    }.items():
        assert last_screen(server, box, printed)[0] == row


def test_the_history_has_the_last_thousand_lines_however_they_come(server, box):
    slowly = "for n in $(seq 30); do seq $((n * 50 - 49)) $((n * 50)); sleep 0.01; done"
    for script, last in [("seq 200000", 200_000), (slowly, 1500)]:
        rows = rows_of(server, start(server, box, script), history="true")
        assert rows == [*map(str, range(last - 1000, last + 1)), ""]


def test_only_a_screen_that_the_server_keeps_answers_queries(server, box):
    script = r"""stty -echo; printf "$1\033[5n"; IFS= read -r -d n it; printf '\033c%s' "${it//$'\033'/^}" """
    queries = r"ab\033[6n\033[c\033[18t\033]11;?\a\033]52;c;?\a\033[21t"
    kept = start(server, box, script, queries)
    server.json("PUT", f"{kept}/screen", {"cols": 80, "rows": 3, "from_start": True})
    assert rows_of(server, kept) == ["^[1;3R^[?6c^[8;3;80t^]11;rgb:1515/1414/1212^[0", "", ""]

    # Its own client is the terminal of this one.
    watched = start(server, box, script, queries)
    with frames_of(server, watched) as frames:
        wait_for(lambda: b'"ab"' in frames.readline())
        server.request("POST", f"{watched}/stdin", b"typed\r")
        server.request("POST", f"{watched}/stdin", b"n")
        assert rows_of(server, watched) == ["typed", ""]


def test_the_screen_that_was_used_least_recently_makes_room(server, box):
    def width(command: str) -> int:
        with frames_of(server, command) as frames:
            return json.loads(frames.readline())["cols"]

    commands = [start(server, box, "exec sleep 600") for _ in range(33)]
    for command in commands:
        server.json("PUT", f"{command}/screen", {"cols": 77, "rows": 2})
    assert [width(command) for command in commands[:2]] == [9, 77]


def test_a_size_out_of_range_and_a_missing_command_are_refused(server, box):
    command = start(server, box, "sleep 60")
    for size in ({"cols": 1, "rows": 24}, {"cols": 80, "rows": 501}):
        assert b"from 2 to 500" in server.request("PUT", f"{command}/screen", size)[2]
        assert b"from 2 to 500" in server.request("GET", f"{command}/screen", **size)[2]
    size = {"cols": 80, "rows": 24}
    assert server.request("PUT", f"{command}/screen", size)[0] == 200
    assert server.request("PUT", f"{command}x/screen", size)[0] == 404
    assert server.request("GET", f"{command}x/screen", **size)[0] == 404


def test_the_tail_of_an_output_can_be_asked_for(server, box):
    commands = f"/arenite/v1/{box.name}/commands"
    command = server.json("POST", f"{commands}:exec", {"cmd": "seq", "args": ["300000"]})["command_id"]
    events = server.request("GET", f"{commands}/{command}/events", tail_bytes=1000)[2].splitlines()
    tail = b"".join(base64.b64decode(json.loads(event)["output"]["data"]) for event in events[:-1])
    assert 1000 <= len(tail) < 300_000 and tail.endswith(b"\n300000\n") and "end" in json.loads(events[-1])
