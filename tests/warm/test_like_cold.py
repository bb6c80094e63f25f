"""A warm start is a cold one in all that a program may rely on."""

import json
import os
from pathlib import Path

import pytest

from harness import VARIANTS, Host, need
from harness.notebook_python import notebook_python
from harness.warm import IS_WARM, second_start, warm_up

SURROUNDINGS = Path(__file__).with_name("surroundings.py").read_text()


def outcome(report):
    return {name: report[name] for name in ("status", "exit_code", "signal", "stdout", "stderr")}


@pytest.fixture(scope="module", params=VARIANTS[:3], ids=lambda variant: variant.name)
def native(request):
    with Host(request.param) as host:
        yield host


@pytest.mark.one_example
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--user", "user", "--env", "OWN=é=1"], ["./show.py", "", "a b", "\udcff"]),
        (
            ["--env", "PYTHONUNBUFFERED=", "--env", "TZ=EST5"],
            ["-O", "-Werror::BytesWarning", "-m", "show", "-c"],
        ),
        (
            ["--preload", "logging,multiprocessing"],
            ["-c", "import show; print(show.json.dumps(show.facts()))"],
        ),
    ],
    ids=["script", "module", "code"],
)
def test_a_program_finds_the_same_surroundings(native, options, words):
    cores = ["--cpus", "1"] if native.has_cgroups else []
    options = [*options, *cores, "--copy", native.file("show.py", SURROUNDINGS)]
    warm_up(
        native, *options, "--", "python3", *(word for word in words if word[:2] in ("-O", "-W")), "-c", ""
    )
    warm, cold = (
        native.report(*cold, *options, "--", "python3", *words, input="typed") for cold in ([], ["--cold"])
    )
    assert (warm["warm_start"], cold["warm_start"]) == (True, False)
    assert json.loads(warm["stdout"]) == json.loads(cold["stdout"])
    assert outcome(warm) == outcome(cold)


ENDINGS = {
    "nothing": "",
    "much garbage": "import json, re, collections, decimal; [[] for _ in range(99999)]; print(1)",
    "an exit code": "import sys; sys.exit(7)",
    "an exit code after its names are gone": "globals().clear(); raise SystemExit(7)",
    "an exit message": "raise SystemExit('why')",
    "an error": "1 / 0",
    "a syntax error": "def f(:",
    "an interrupt": "import os; os.kill(os.getpid(), 2); input()",
    "a crash": "import ctypes; ctypes.string_at(0)",
    "exit handlers": "import atexit; atexit.register(print, 1); atexit.register(lambda: 1 / 0)",
    "a thread": "import threading; threading.Timer(0.01, print, ['late']).start()",
    "an unflushed file": "file = open('/dev/stdout', 'w'); file.write('kept'); cycle = lambda: file",
    "an unflushed stream": "import sys; sys.stdout = open(1, 'w', closefd=False); print('kept')",
    "a file that a module holds": (
        "import json; file = open(1, 'w', closefd=False); file.write('kept'); json.f = lambda: 0"
    ),
    "a finalizer": "class A:\n    def __del__(self): print(text)\ntext = 'gone'; a = A(); a.me = a",
    "a generator": "def f():\n    try: yield\n    finally: print('closed')\ng = f(); next(g)",
    "C's own buffer": (
        "import ctypes; c = ctypes.CDLL(None); c.fdopen.restype = pointer = ctypes.c_void_p\n"
        "c.fputs(b'kept', pointer(c.fdopen(1, b'w')))"
    ),
    "a closed output": "import os, sys; sys.stdout.reconfigure(write_through=False); print(1); os.close(1)",
}


@pytest.mark.parametrize("options", [[], ["--preload", "json"]], ids=["bare", "preloaded"])
def test_a_program_ends_in_the_same_way(own_host, options):
    jobs = "".join(json.dumps({"id": name, "code": code}) + "\n" for name, code in ENDINGS.items())
    warm_up(own_host, *options, "-c", "")
    outputs = [own_host.output(*options, *cold, "--batch", "-", input=jobs) for cold in ([], ["--cold"])]
    warm, cold = ({it["id"]: it for it in map(json.loads, output.splitlines())} for output in outputs)
    for name in ENDINGS:
        for report in (warm[name], cold[name]):
            report["stderr"] = report["stderr"].partition(" at 0x")[0]
        assert warm[name]["warm_start"], name
        assert outcome(warm[name]) == outcome(cold[name]), name
    assert warm["a file that a module holds"]["stdout"] == "kept"


RANDOM = """
import json, multiprocessing, random, secrets, ssl, tempfile, uuid, numpy
print(json.dumps([
    random.random(), secrets.token_hex(), ssl.RAND_bytes(16).hex(), str(uuid.uuid4()), tempfile.mktemp(),
    numpy.random.random(), numpy.random.default_rng().random(),
    multiprocessing.current_process().authkey.hex(),
]))
"""


def test_every_source_of_randomness_is_fresh(own_host):
    modules = "multiprocessing,random,secrets,ssl,tempfile,uuid,numpy.random"
    options = ["--python", notebook_python(), "--preload", modules, "-c", RANDOM]
    first, second = (json.loads(warm_up(own_host, *options)["stdout"]) for _ in range(2))
    assert not set(first) & set(second)


def test_copies_share_their_addresses_and_hash_seed_unless_asked_not_to(own_host):
    code = "print(hash('a'), id(int.__dict__['real']))"

    def two(*options):
        own_host.run(*options, "-c", code)
        return [own_host.output(*options, "-c", code).split() for _ in range(2)]

    warm_up(own_host, "-c", "")
    first, second = two()
    assert first == second
    first, second = two("--cold")
    assert first[0] != second[0] and first[1] != second[1]
    first, second = two("--env", "PYTHONHASHSEED=random")
    assert first[0] != second[0]
    outside = own_host.outside(["python3", "-c", code], {"PYTHONHASHSEED": "7"}).stdout.split()[0]
    assert warm_up(own_host, "--env", "PYTHONHASHSEED=7", "-c", code)["stdout"].split()[0] == outside


@pytest.mark.only_with_all
def test_pandas_computes_and_plots_after_a_warm_start(own_host):
    code = """
import numpy, pandas, matplotlib.pyplot as plt
frame = pandas.DataFrame(numpy.ones((300, 300)) @ numpy.ones((300, 300)))
plt.plot(frame[0]); plt.savefig("/tmp/plot.png")
print(frame.sum().sum(), open("/tmp/plot.png", "rb").read(4)[1:])
"""
    need(own_host.outside(["/usr/bin/python3", "-c", "import pandas"]).returncode == 0, "python3-pandas")
    options = ["--python", "/usr/bin/python3", "--preload", "pandas", "--preload", "matplotlib.pyplot"]
    warm_up(own_host, *options, "-c", "")
    assert own_host.output(*options, "-c", code + f"print({IS_WARM})") == "27000000.0 b'PNG'\nTrue\n"


@pytest.mark.one_user
def test_only_the_native_back_end_starts_warm_and_doctor_says_so(host):
    report = second_start(host, "--preload", "json", "-c", "print(1)")
    assert report["stdout"] == "1\n"
    assert report.get("warm_start", False) == (host.backend == "native")
    if host.backend == "native":
        backends = {it["name"]: it for it in json.loads(host.call(["doctor", "--json"]).stdout)["backends"]}
        assert backends["native"]["warm_starts"] and not backends["process"]["warm_starts"]
        assert "only the native" in backends["process"]["cold_reason"]


OTHER_PYTHONS = [path for path in os.environ.get("ARENITE_TEST_PYTHONS", "").split(":") if path]

if OTHER_PYTHONS:

    @pytest.mark.parametrize("python", OTHER_PYTHONS)
    @pytest.mark.parametrize("user", ["root", "user"])
    def test_another_python_starts_and_ends_in_the_same_way(own_host, python, user):
        options = ["--python", python, "--user", user]
        test_a_program_finds_the_same_surroundings(own_host, options, ["show.py"])
        test_a_program_ends_in_the_same_way(own_host, options)
        test_a_program_ends_in_the_same_way(own_host, [*options, "--preload", "json"])
