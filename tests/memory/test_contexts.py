"""What a fork's Python contexts have of their source's, on the native back end."""

import ast

import pytest

from harness import Host, Nap, sized, wait_for
from harness.cells import Notebook, fork_of, until_output, whole_fork_of
from harness.disks import MIB, NATIVE, Sandbox, refusal, variant_name
from harness.notebook_python import WITHOUT_IPYTHON, notebook
from harness.server import Server
from harness.warm import IS_WARM

STATE = """
import array, os, random, signal
numbers = (n * n for n in range(100))
next(numbers), next(numbers)
table = array.array('d', range(100_000))
os.makedirs('deep/er'); os.chdir('deep/er'); os.umask(0o027); os.environ['OWN'] = 'set by a cell'
with open('lines', 'w') as file: file.write(''.join(f'{n:09}\\n' for n in range(9999)))
lines = open('lines', 'rb', buffering=0); lines.read(20)
log = open('log', 'a'); log.write('buffered ')
random.seed(7); random.random()
caught = []; signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))
"""
LOOK = """
log.write('later'); log.flush(); os.kill(os.getpid(), signal.SIGUSR1)
(next(numbers), table[-1], os.getcwd(), os.umask(0o027), os.environ['OWN'], lines.read(10),
 open('log').read(), random.random(), caught)
"""


@pytest.mark.parametrize("variant", NATIVE, ids=variant_name)
def test_a_fork_goes_on_as_its_source_does(variant):
    with Host(variant) as host, Server(host, "--pool", "0") as server:
        source = Notebook(Sandbox.create(server))
        source.text(STATE)
        other = source.context(language="python")
        source.text("apart = 5", context_id=other)
        fork = whole_fork_of(source)
        answer = fork.run(LOOK)
        assert (answer.events[0]["execution_count"], answer.events[0]["restarted"], answer.stderr) == (
            2,
            False,
            "",
        )
        assert answer.main["text/plain"] == source.text(LOOK)
        values = (4, 99999.0, "/home/sandbox-agent/deep/er", 0o027, "set by a cell", b"000000002\n")
        assert ast.literal_eval(answer.main["text/plain"])[:7] == (*values, "buffered later")
        assert (fork.contexts(), fork.text("apart", context_id=other)) == (source.contexts(), "5")

        fork.text("table[-1] = 0; import subprocess, threading")
        assert source.text("table[-1]") == "99999.0"
        fork.text("thread = threading.Thread(target=print, args=[subprocess.getoutput('echo child')])")
        assert fork.run("thread.start(); thread.join()").stdout == "child\n"
        source.sandbox.do("rm")
        assert whole_fork_of(fork).text("next(numbers), table[-1]") == "(9, 0.0)"


def test_files_only_leaves_the_contexts_out(book):
    book.text("x = 1; open('kept', 'w').write('file')")
    fork, warnings = fork_of(book, "--files-only")
    assert (warnings, fork.text("'x' in globals(), open('kept').read()")) == ("", "(False, 'file')")


OPEN = """
import asyncio, fcntl, mmap, multiprocessing, os, resource, select, signal, socket, sqlite3, tempfile
temporary = tempfile.TemporaryFile(buffering=0); temporary.write(b'0123456789'); temporary.seek(1 << 30)
temporary.write(b'far'); temporary.seek(4)
window = mmap.mmap(temporary.fileno(), 10)
open('plain', 'w').write('abcdef')
first, second = os.open('plain', os.O_RDONLY), os.open('plain', os.O_RDONLY)
duplicate = os.dup(first)
shared = mmap.mmap(-1, 1 << 34); shared[1 << 33] = 7
backed = mmap.mmap(os.open('plain', os.O_RDWR), 0)
reader, writer = os.pipe(); os.write(writer, b'piped')
left, right = socket.socketpair(); left.send(b'sent')
counter = os.eventfd(3)
poller = select.epoll(); poller.register(counter, select.EPOLLIN)
lock = multiprocessing.Lock(); lock.acquire()
database = sqlite3.connect('data.db', isolation_level=None)
database.executescript('pragma journal_mode=wal; create table t(n); begin; insert into t values (1)')
open('rival.py', 'w').write('import sqlite3; sqlite3.connect("data.db", 0).execute("delete from t")')
locked = open('locked', 'w'); fcntl.flock(locked, fcntl.LOCK_EX)
listing = os.scandir('.'); listed = [next(listing).name]
private = mmap.mmap(-1, 8192, mmap.MAP_PRIVATE); private[:] = b'x' * 8192
open('cut', 'w').write('c' * 50_000); cut = mmap.mmap(os.open('cut', os.O_RDWR), 0, mmap.MAP_PRIVATE)
os.truncate('cut', 5); os.remove('cut')
signal.alarm(500)
resource.setrlimit(resource.RLIMIT_NOFILE, (5000, 6000))
await asyncio.sleep(0)
ticking = asyncio.get_event_loop().create_task(asyncio.sleep(0.01, 'ticked'))
"""
USE = {
    "window[5] = ord('x'); temporary.read(3), os.pread(temporary.fileno(), 9, 1 << 30)": "(b'4x6', b'far')",
    "os.read(first, 2), os.read(duplicate, 2), os.read(second, 2)": "(b'ab', b'cd', b'ab')",
    "shared[1 << 33], shared[0]": "(7, 0)",
    "backed[0] = ord('z'); open('plain').read()": "'zbcdef'",
    "os.write(writer, b' on'); os.read(reader, 99)": "b'piped on'",
    "right.send(b'back'); right.recv(99), left.recv(99)": "(b'sent', b'back')",
    "poller.poll(0) == [(counter, select.EPOLLIN)], os.eventfd_read(counter)": "(True, 3)",
    "lock.acquire(block=False), lock.release(), lock.acquire(block=False)": "(False, None, True)",
    "os.system('flock -n locked true')": "256",
    "os.system('python3 rival.py')": "256",
    "database.execute('commit'); list(database.execute('select n from t'))": "[(1,)]",
    "os.system('python3 rival.py && exit 3')": "768",
    "sorted(listed + [entry.name for entry in listing]) == sorted(os.listdir())": "True",
    "resource.getrlimit(resource.RLIMIT_NOFILE)": "(5000, 6000)",
    "private.resize(1 << 24); private[8191], private[8192:].count(0)": f"(120, {(1 << 24) - 8192})",
    "cut[:6]": "b'ccccc\\x00'",
    "400 < signal.alarm(0) <= 500": "True",
    "await ticking": "'ticked'",
}


def test_all_that_a_context_has_open_within_itself_comes_along(book):
    book.text(OPEN)
    child = whole_fork_of(book)
    for copy in (whole_fork_of(child), child, book):
        assert {code: copy.text(code) for code in USE} == USE


OWN_MAPPINGS = """
import ctypes, mmap
from ctypes import c_int, c_long, c_size_t, c_void_p
libc = ctypes.CDLL(None)
libc.mmap.restype = libc.mremap.restype = c_void_p
libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
libc.mremap.argtypes = [c_void_p, c_size_t, c_size_t, c_int]
libc.madvise.argtypes = [c_void_p, c_size_t, c_int]
size, MAY_MOVE = 1 << 20, 1
grown, emptied = (libc.mmap(None, size, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0) for _ in range(2))
ctypes.memset(grown, 1, size), ctypes.memset(emptied, 1, size)
"""
GROW_AND_EMPTY = """
grown = libc.mremap(grown, size, 2 * size, MAY_MOVE); libc.madvise(emptied, size, mmap.MADV_DONTNEED)
read, zeros = ctypes.string_at, bytes(size)
read(grown, 2 * size) == b'\\1' * size + zeros, read(emptied, size) == zeros
"""


def test_memory_that_c_code_grows_or_empties_has_zeros_in_a_copy(book):
    book.text(OWN_MAPPINGS)
    child = whole_fork_of(book)
    for copy in (whole_fork_of(child), child, book):
        assert copy.text(GROW_AND_EMPTY) == "(True, True)"


def test_a_context_is_not_saved_once_polars_has_started_its_threads(server):
    with notebook(server, WITHOUT_IPYTHON) as book:
        total = "polars.DataFrame({'n': [1, 2]}).lazy().sum().collect().item()"
        book.text("import polars")
        assert fork_of(book)[0].text(total) == book.text(total) == "3"
        fork, warnings = fork_of(book)
        assert "polars cannot go on without its threads" in warnings
        assert fork.text(f"import polars; {total}") == book.text(total) == "3"
    server.delete_all()


def test_secrets_are_fresh_in_each_copy(book):
    draw = "ssl.RAND_bytes(8), secrets.token_hex(), uuid.uuid4().hex, tempfile.mktemp()"
    book.text(f"import multiprocessing, os, secrets, ssl, tempfile, uuid; {draw}")
    copies = [book, *map(Notebook, book.sandbox.forks(2))]
    code = f"print(*map(ascii, ({draw}, bytes(multiprocessing.current_process().authkey))), sep='\\n')"
    drawn = [line for copy in copies for line in copy.run(code).stdout.splitlines()]
    assert len(set(drawn)) == len(drawn) == 15, drawn
    # Every other copy of OpenSSL, such as a wheel's own, goes by this.
    source_pid, *others = (int(copy.text("os.getpid()")) for copy in copies)
    assert min(others) > source_pid


def test_what_is_not_carried_is_named_in_the_answer_and_by_the_next_cell(book):
    nap = Nap()
    book.text("""
import concurrent.futures, socket, threading
x = 6
threading.Thread(target=threading.Event().wait, name='waiter', daemon=True).start()
pool = concurrent.futures.ThreadPoolExecutor(1, 'pool'); pool.submit(int).result()
listener = socket.create_server(('127.0.0.1', 8123))
client = socket.create_connection(('127.0.0.1', 8123))
open('/dev/shm/scrap', 'w').close()
""")
    book.text("y=1", language="bash")
    book.sandbox.detach(*nap.command.split())
    fork, warnings = fork_of(book)
    lost = [nap.command, "/dev/shm", "2 threads: waiter, pool_0", "listens on port 8123", "to 127.0.0.1:8123"]
    answer = fork.run("x * 7, client.recv(1), pool.submit(abs, -1).result()")
    assert (answer.main["text/plain"], answer.events[0]["restarted"]) == ("(42, b'', 1)", False)
    for text in (warnings, answer.stderr):
        assert [loss for loss in lost if loss not in text] == [], text
    assert 'not carried over: the state of the context "bash", since only Python' in warnings
    assert fork.run("x").stderr == ""
    shell = fork.run("echo -n $y", language="bash")
    assert (shell.stdout, shell.events[0]["restarted"]) == (
        "",
        True,
    ) and "only Python contexts" in shell.stderr

    assert book.run(
        "listener.accept()[0].send(b'on'); print(client.recv(2), threading.active_count())"
    ).stdout == ("b'on' 3\n")
    assert (nap.count(), book.run("echo -n $y", language="bash").stdout) == (1, "1")


def test_a_running_cell_goes_on_in_the_source_and_is_interrupted_in_the_fork(book):
    cell = """
import os, time
steps = ['began']; print('waiting')
try:
    while not os.path.exists('go'): time.sleep(0.01)
    steps.append('finished')
finally:
    steps.append('left')
"""
    with book.stream(cell) as events:
        until_output(events)
        fork, warnings = fork_of(book)
        book.sandbox.output("touch go")
        assert list(events)[-1]["status"] == "completed"
    # It waits where it was, also through another fork.
    fork = Notebook(fork.sandbox.fork())
    answer = fork.run("steps")
    assert answer.main["text/plain"] == "['began', 'left']"
    assert "the cell that was running" in warnings and "the cell that was running" in answer.stderr
    assert book.text("steps") == "['began', 'finished', 'left']"


def test_a_context_that_is_stuck_in_one_call_is_named_or_refused_and_left_alone(book):
    book.text("x = 1")
    with book.stream("import os; os.system('echo waiting; until [ -e go ]; do sleep 0.05; done')") as events:
        until_output(events)
        fork, warnings = fork_of(book)
        assert '"python" cannot be saved: its interpreter was busy' in refusal(
            book.server, "suspend", book.sandbox.name
        )
        book.sandbox.output("touch go")
        assert list(events)[-1]["status"] == "completed"
    assert 'the state of the context "python", since its interpreter was busy in one long call' in warnings
    answer = fork.run("'x' in globals()")
    assert (answer.main["text/plain"], answer.events[0]["restarted"], book.text("x")) == ("False", True, "1")


def test_a_context_whose_interpreter_has_died_does_not_hold_up_a_suspend(book):
    pid = book.text("import os; os.getpid()")
    book.sandbox.output(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    book.sandbox.do("suspend")
    assert book.run("1").events[0]["restarted"]


def test_a_thread_that_is_multiplying_matrices_goes_on_in_the_source(server):
    with notebook(server) as source:
        source.text("""
import os, threading
os.environ['OPENBLAS_NUM_THREADS'] = '2'
import numpy as np
m, stop = np.ones((600, 600)), threading.Event()
def work():
    while not stop.is_set(): m @ m
worker = threading.Thread(target=work, daemon=True); worker.start()
""")
        for _ in range(3):
            fork, warnings = fork_of(source)
            # On a busy machine, one product can take longer than a save waits.
            assert "one long call" in warnings or fork.text("int((m @ m)[0, 0])") == "600"
        assert source.text("stop.set(); worker.join(60); worker.is_alive()") == "False"
    server.delete_all()


def test_a_fork_of_a_paused_sandbox_has_its_contexts(book):
    book.text("x = 1")
    book.sandbox.do("pause")
    assert (whole_fork_of(book).text("x"), book.server.state(book.sandbox.name)) == ("1", "paused")
    book.sandbox.do("resume")
    assert book.text("x") == "1"


def test_a_library_that_has_been_replaced_goes_on_as_it_was_loaded(book):
    book.text("""
import _bz2, _lzma, ctypes, os, shutil
shutil.copy(_bz2.__file__, 'own.so'); own = ctypes.CDLL('./own.so')
os.remove('own.so'); shutil.copy(_lzma.__file__, 'own.so')
code = lambda: ctypes.string_at(ctypes.cast(own.PyInit__bz2, ctypes.c_void_p).value, 64)
""")
    assert whole_fork_of(book).text("code()") == book.text("code()")


def test_copies_share_their_pages_until_they_write(book):
    size = sized(64, 256) * MIB
    book.text(f"import os, zlib; data = bytearray(os.urandom({size})); checksum = zlib.crc32(data)")
    own = "int(open('/proc/self/status').read().split('RssAnon:')[1].split()[0]) << 10"
    first, second = map(Notebook, book.sandbox.forks(2))
    for fork in (first, second):
        assert fork.text("zlib.crc32(data) == checksum") == "True" and int(fork.text(own)) < 10 * MIB
    # This makes `realloc` grow a block that lies in the memory file.
    first.text(f"data[:{size // 2}] = bytes({size // 2}); data += b'more' * {size // 8}")
    assert int(first.text(own)) > size // 2 and first.text("data[-4:]") == "bytearray(b'more')"
    assert second.text("zlib.crc32(data) == checksum") == "True"

    def inodes(copy: Notebook) -> set[str]:
        return set(
            copy.run(
                "print(*{l.split()[4] for l in open('/proc/self/maps') if 'arenite-memory' in l})"
            ).stdout.split()
        )

    grandchild = whole_fork_of(second)
    assert inodes(second) < inodes(grandchild) and grandchild.text("zlib.crc32(data) == checksum") == "True"


def test_no_other_user_finds_a_memory_file_and_nobody_can_change_one(book):
    book.text("secret = 1")
    fork = whole_fork_of(book).sandbox
    look = "ls /dev/.arenite-memory/contexts; cat /proc/*/maps | grep -c arenite-memory"
    done = book.server.call("exec", "-u", "nobody", "-w", "/", fork.name, "--", "sh", "-c", look)
    assert done.stdout == "0\n" and "Permission denied" in done.stderr
    done = book.server.call(
        "exec", "-u", "root", fork.name, "--", "touch", "/dev/.arenite-memory/contexts/new"
    )
    assert "Read-only file system" in done.stderr


@pytest.mark.long
def test_a_warm_notebook_with_numpy_and_pandas_can_be_forked_again_and_again(server):
    load = "import numpy as np, pandas as pd, matplotlib.pyplot as plt\n"

    def is_warm() -> bool:
        with notebook(server) as trial:
            return trial.text(load + IS_WARM) == "True"

    wait_for(lambda: is_warm() or server.host.wait_for_memory_files(), "a warm start", timeout=150)
    with notebook(server) as source:
        source.text(
            load + "np.random.seed(1); own = np.random.default_rng(2); m = np.ones((300, 300)); m @ m"
        )
        source.text("df = pd.DataFrame({'n': range(1000)}); 40")
        look = "df['n'] += 1; print(_, df.n.sum(), np.random.rand(), own.random(), (m @ m).sum())"
        look += "; plt.plot(df.n);"
        copy = source
        for _ in range(3):
            parent, copy = copy, whole_fork_of(copy)
            theirs, ours = parent.run(look), copy.run(look)
            assert (ours.stdout, ours.stderr, ours.status) == (theirs.stdout, "", "completed")
            assert "image/png" in ours.shown[0]
        assert ours.stdout.startswith("40 502500 ") and source.text(IS_WARM) == "True"
        # The source's first memory file is still of use for warm starts.
        assert is_warm()
    server.delete_all()
