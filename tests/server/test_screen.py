"""A terminal's screen, as the server emulates it."""

import json


def last_screen(server, box, printed: str) -> list[str]:
    commands = f"/arenite/v1/{box.name}/commands"
    started = server.json(
        "POST", commands, {"cmd": "printf", "args": [printed], "pty": {"cols": 10, "rows": 2}}
    )
    frames = server.request("GET", f"{commands}/{started['command_id']}/screen", cols=10, rows=2)[2]
    lines = [line for frame in frames.splitlines() for line in json.loads(frame)["lines"]]
    rows = {line["row"]: "".join(span["text"] for span in line["spans"]).rstrip() for line in lines}
    return [rows[0], rows[1]]


def test_counts_are_cut_to_three_digits_and_modes_are_not(server, box):
    assert last_screen(server, box, "a\x1b[65535b") == ["a" * 10, "a" * (656 % 10)]
    assert last_screen(server, box, "a\x1b[65534b") == ["a" * 10, "a" * (656 % 10)]
    assert last_screen(server, box, "kept\x1b[?1049hgone\x1b[?1049l") == ["kept", ""]
