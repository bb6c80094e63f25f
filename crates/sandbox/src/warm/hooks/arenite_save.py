"""Has Python saved as `python -c pass`, and makes each restored copy the Python that its command asked for.

A copy returns from here into Python's own start. That goes on to run the program which its C-level settings
name, so the program has no frame of ours above it.
"""

import os
import sys

from arenite_exit import QuickExit
from arenite_watch import tell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORD = 8
# The address and the size of the restorer, from `crates/memory/src/plan.rs`.
RESTORER = (0x4000_0000_0000, 1 << 30)


def import_unseen(name: str) -> "Any":
    """Leaves `sys.modules` as a cold start has it."""
    was_imported = name in sys.modules
    module = __import__(name)
    if not was_imported:
        del sys.modules[name]
    return module


class CApi:
    """Calls C without the `ctypes` package, which would import several more."""

    def __init__(self) -> None:
        self.ctypes = ctypes = import_unseen("_ctypes")
        self.word: Any = type("Word", (ctypes._SimpleCData,), {"_type_": "P"})

    def function(self, name: str, arguments: int) -> "Any":
        """Each argument, and the result, is a pointer or a word."""
        ctypes = self.ctypes
        flags = ctypes.FUNCFLAG_CDECL | ctypes.FUNCFLAG_PYTHONAPI
        members = {"_flags_": flags, "_restype_": self.word, "_argtypes_": (self.word,) * arguments}
        return type("Function", (ctypes.CFuncPtr,), members)(ctypes.dlsym(ctypes.dlopen(None), name))

    def store(self, address: int, value: int) -> None:
        self.word.from_address(address).value = value


class Settings:
    """The fields of `PyConfig` that name the program. Each version has them elsewhere, so they are found by
    their content."""

    def __init__(self, api: CApi) -> None:
        self.api = api
        self.decode = api.function("Py_DecodeLocale", 2)
        start = api.function("_Py_GetConfig", 0)()
        fields = range(start, start + 100 * WORD, WORD)
        # Unlike a pointer, this file can be read anywhere without harm.
        self.memory = os.open("/proc/self/mem", os.O_RDONLY)
        self.command = next(at for at in fields if self.has_text(self.load(at), "pass\n"))
        self.arguments = next(it for it in map(self.load, fields) if self.has_text(self.load(it), "-c"))
        os.close(self.memory)

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self.memory, size, address)
        except (OSError, OverflowError):
            return b""

    def load(self, address: int) -> int:
        return int.from_bytes(self.read(address, WORD), "little")

    def has_text(self, address: int, text: str) -> bool:
        wide = b"".join(ord(character).to_bytes(4, "little") for character in f"{text}\0")
        return self.read(address, len(wide)) == wide

    def set_program(self, words: "list[bytes]") -> "list[bytes]":
        """`words` follow the interpreter's options. Returns what the program gets as `sys.argv`."""
        first = words[0]
        # The fields for a command, a module and a script follow each other.
        if first == b"-c":
            field, text, rest = 0, words[1] + b"\n", words[2:]
        elif first == b"-m":
            field, text, rest = 1, words[1], words[2:]
        else:
            field, text, rest = 2, absolute(first), words[1:]
        self.api.store(self.command, 0)
        self.api.store(self.command + field * WORD, self.decode(text, None))
        self.api.store(self.arguments, self.decode(first, None))
        return [first, *rest]


def absolute(script: bytes) -> bytes:
    """As Python's start does it, which keeps each `.` and `..`."""
    if script.startswith(b"/"):
        return script
    if script == b"." and sys.version_info >= (3, 11):
        return os.getcwdb()
    return os.getcwdb() + b"/" + script


def read_list(name: str) -> "list[bytes]":
    descriptor = os.open(f"/proc/self/{name}", os.O_RDONLY)
    content = b""
    while chunk := os.read(descriptor, 32 << 10):
        content += chunk
    os.close(descriptor)
    return content.split(b"\0")[:-1]


def read_variables() -> "dict[bytes, bytes]":
    return {name: value for name, _, value in (entry.partition(b"=") for entry in read_list("environ"))}


class Variables:
    """Remembers what Python's start has done to the environment, in order to do the same to another."""

    def __init__(self) -> None:
        self.table: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
        given = read_variables()
        self.changed = {name: value for name, value in self.table.items() if given.get(name) != value}
        self.removed = given.keys() - self.table.keys()

    def renew(self) -> None:
        for name in self.table:
            os.unsetenv(name)
        self.table.clear()
        for name, value in {**read_variables(), **self.changed}.items():
            if name not in self.removed:
                os.putenv(name, value)
                self.table[name] = value


def reopen_stdin() -> None:
    """The outputs are pipes, as they were, but the input may not be. Modules may hold these very objects."""
    text: Any = sys.__stdin__
    buffer = text.buffer
    settings = (text.encoding, text.errors, "\n", text.line_buffering, text.write_through)
    # Only this is a new one, since it never forgets whether it could seek.
    raw = type(buffer.raw)(0, "rb", closefd=False)
    raw.name = "<stdin>"
    buffer.__init__(raw)
    text.__init__(buffer, *settings)


def renew_libraries() -> None:
    """Renews what these have noted of the process, or drawn at random, and do not renew after a fork."""
    loaded = sys.modules.get
    if numpy_random := loaded("numpy.random"):
        numpy_random.mtrand._rand._bit_generator.__init__()
    if processes := loaded("multiprocessing.process"):
        processes.current_process().authkey = os.urandom(32)
    if platform := loaded("platform"):
        vars(platform)["_uname_cache"] = None
    if threading := loaded("threading"):
        threading.main_thread()._set_native_id()
    if logging := loaded("logging"):
        now = logging.time.time_ns() if isinstance(logging._startTime, int) else logging.time.time()
        vars(logging)["_startTime"] = now


def save(has_imports: bool) -> None:
    """Returns in each restored copy, and only there."""
    if sys.implementation.name != "cpython" or sys.version_info < (3, 9):
        tell("refuse:it is not CPython 3.9 or later")
    try:
        api = CApi()
        settings = Settings(api)
        unmap, exit_process = api.function("munmap", 2), api.function("exit", 1)
    except Exception as error:
        tell(f"refuse:its settings cannot be reached ({error!r})")
    variables = Variables()
    program_at = len(read_list("cmdline")) - 2
    sys.stdout.flush()
    sys.stderr.flush()
    quick_exit = None
    # In Python 3.9, exit handlers belong to whichever `atexit` module was imported last.
    if sys.version_info >= (3, 10):
        quick_exit = QuickExit(import_unseen("gc"), exit_process, is_large=has_imports)
        import_unseen("atexit").register(quick_exit.at_exit)

    tell("save")
    os.fork()

    unmap(*RESTORER)
    words = read_list("cmdline")
    sys.argv[:] = map(os.fsdecode, settings.set_program(words[program_at:]))
    if sys.version_info >= (3, 10):
        sys.orig_argv[:] = map(os.fsdecode, words)
    variables.renew()
    reopen_stdin()
    renew_libraries()
    if quick_exit and sys.argv[0] != "-m":
        quick_exit.watch_program()
