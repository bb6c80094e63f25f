//! Traces a program's main thread from its start, and collects its [`Inputs`].
//!
//! The program tells what only it can know by calling `access` on a path that begins with `arenite:`.
//!
//! | Then | Meaning |
//! |---|---|
//! | `variable:NAME`, `variables` | It has used this variable, or listed them all, without `getenv` |
//! | `module:NAME` | It has looked for this top-level module |
//! | `refuse:WHY` | It cannot be saved |
//! | `save` | The child of its next fork is to be saved |
//! | `end` | It was only a probe, and has told all |
//!
//! It gets SIGURG whenever it has drawn random bytes, and SIGWINCH whenever it has started a process, so that it can
//! see who did.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use arenite_sys::trace::{Stop, Tracee};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use rustix::process::{Pid, Signal};

use crate::inputs::{self, Environment, Inputs, Look};
use crate::system_calls::{Effect, PathArgument, effect};
use crate::{maps, threads};

/// A program must do without what it has written in such a folder, so a restored one can too.
const CACHE_FOLDERS: [&str; 3] = ["__pycache__", ".cache", ".config"];

pub struct Watcher {
    inputs: Inputs,
    /// Each as it was before the program first looked.
    seen: BTreeMap<(PathBuf, Look), u64>,
    written: BTreeSet<PathBuf>,
}

/// One traced process.
struct Program {
    tracee: Tracee,
    memory: File,
    /// The address of `getenv`, once there is a breakpoint on it.
    getenv: Option<u64>,
    has_called_getenv: bool,
    /// Between the two stops of a system call.
    in_call: Option<Effect>,
    has_asked_for_save: bool,
    has_ended: bool,
}

impl Watcher {
    /// `env` has the variables that the program would get if nothing were watching it.
    pub fn new(executable: PathBuf, env: Environment) -> Self {
        let inputs = Inputs { executable, env, machine: inputs::machine(), ..Inputs::default() };
        Self { inputs, seen: BTreeMap::new(), written: BTreeSet::new() }
    }

    /// Runs a program until it asks to be saved, and returns the child to save. For a probe, returns `None`.
    pub fn run(&mut self, command: &mut Command) -> io::Result<Option<Tracee>> {
        let tracee = Tracee::spawn(command)?;
        let memory = File::open(format!("/proc/{}/mem", tracee.pid()))?;
        let mut program = Program {
            tracee,
            memory,
            getenv: None,
            has_called_getenv: false,
            in_call: None,
            has_asked_for_save: false,
            has_ended: false,
        };
        let outcome = self.follow(&mut program);
        let _ = rustix::process::kill_process(program.tracee.pid(), Signal::KILL);
        outcome
    }

    fn follow(&mut self, program: &mut Program) -> io::Result<Option<Tracee>> {
        let mut signal = 0;
        while !program.has_ended {
            match program.tracee.resume(std::mem::take(&mut signal))? {
                Stop::SystemCall => match program.in_call.take() {
                    None => self.enter_call(program)?,
                    Some(Effect::MapsCode) if program.getenv.is_none() => program.break_at_getenv()?,
                    // A signal before the call would make it start over.
                    Some(Effect::StartsProcess) => program.tracee.signal(libc::SIGWINCH)?,
                    Some(_) => {}
                },
                Stop::Signal(libc::SIGTRAP) => {
                    program.has_called_getenv = true;
                    self.inputs.read_variables.insert(program.read_text(program.tracee.registers()?.rdi)?);
                }
                Stop::Signal(other) => signal = other,
                Stop::Halted(_) => {}
                Stop::Forked(child) if program.has_asked_for_save => {
                    program.check_saveable()?;
                    self.add_mapped_files(child)?;
                    return Ok(Some(Tracee::adopt(child)?));
                }
                Stop::Forked(child) => Tracee::adopt(child)?.detach()?,
                Stop::Executed => {
                    return Err(io::Error::other("it is a wrapper, which executes another program"));
                }
                Stop::Exited => return Err(io::Error::other("it ended before it could be saved")),
            }
        }
        Ok(None)
    }

    fn enter_call(&mut self, program: &mut Program) -> io::Result<()> {
        let effect = effect(&program.tracee.registers()?);
        program.in_call = Some(effect.clone());
        match effect {
            Effect::None | Effect::MapsCode | Effect::StartsProcess => {}
            Effect::Reads(path, look) => {
                let path = program.read_path(path)?;
                if let Some(note) = path.as_os_str().as_bytes().strip_prefix(b"arenite:") {
                    self.take_note(note, program)?;
                } else if path == Path::new("/dev/urandom") || path == Path::new("/dev/random") {
                    program.tracee.signal(libc::SIGURG)?;
                } else {
                    self.look_at(path, look);
                }
            }
            Effect::Writes(path) => {
                let path = program.read_path(path)?;
                if !path.is_dir() && path != Path::new("/dev/null") {
                    self.written.insert(path);
                }
            }
            Effect::MustFail(registers) => program.tracee.set_registers(&registers)?,
            Effect::GetsRandomBytes => program.tracee.signal(libc::SIGURG)?,
            Effect::CountsCores => self.inputs.cores = inputs::cores(),
            Effect::GetsWorkingFolder => self.inputs.workdir = Some(std::env::current_dir()?),
            Effect::Unsaveable(why) => return Err(io::Error::other(why)),
        }
        Ok(())
    }

    fn take_note(&mut self, note: &[u8], program: &mut Program) -> io::Result<()> {
        if let Some(name) = note.strip_prefix(b"variable:") {
            self.inputs.read_variables.insert(OsStr::from_bytes(name).into());
        } else if let Some(name) = note.strip_prefix(b"module:") {
            self.inputs.modules.insert(OsStr::from_bytes(name).into());
        } else if let Some(why) = note.strip_prefix(b"refuse:") {
            return Err(io::Error::other(String::from_utf8_lossy(why)));
        }
        self.inputs.has_read_all_variables |= note == b"variables";
        program.has_asked_for_save |= note == b"save";
        program.has_ended |= note == b"end";
        Ok(())
    }

    fn look_at(&mut self, path: PathBuf, mut look: Look) {
        if path.starts_with("/sys/fs/cgroup") {
            look = Look::Content;
        } else if ["/sys/devices/system/cpu", "/proc/cpuinfo", "/proc/stat"]
            .iter()
            .any(|it| path.starts_with(it))
        {
            self.inputs.cores = inputs::cores();
            return;
        } else if ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder)) {
            return;
        }
        // Python checks a compiled module against its source.
        if path.as_os_str().is_empty() || path.iter().any(|name| name == "__pycache__") {
            return;
        }
        self.seen.entry((path, look)).or_insert_with_key(|(path, look)| self.inputs.digest(path, *look));
    }

    /// The kernel maps the executable and the loader, and other threads may load libraries.
    fn add_mapped_files(&mut self, pid: Pid) -> io::Result<()> {
        for mapping in maps::read(pid)? {
            if mapping.is_file() {
                self.look_at(mapping.name.into(), Look::Status);
            }
        }
        self.look_at(self.inputs.executable.clone(), Look::Status);
        Ok(())
    }

    /// In `module_folders`, only the names of modules that it looked for will count.
    pub fn finish(self, module_folders: &[PathBuf]) -> io::Result<Inputs> {
        let Self { mut inputs, seen, written } = self;
        for path in &written {
            let is_cache = path.iter().any(|name| CACHE_FOLDERS.iter().any(|cache| name == *cache));
            if !is_cache && path.exists() {
                return Err(io::Error::other(format!("it writes {}", path.display())));
            }
        }
        let is_listed = |folder: &Path| {
            let is_strict = !module_folders.iter().any(|it| it == folder);
            is_strict && seen.contains_key(&(folder.into(), Look::Listing))
        };
        for ((path, look), digest) in &seen {
            let (path, mut look, mut digest) = (path.clone(), *look, *digest);
            // Each look costs every start a lookup, so those that a listing makes needless are left out.
            let is_absent = path.symlink_metadata().is_err() && digest == inputs.digest(&path, look);
            let is_implied = if is_absent { path.parent().is_some_and(is_listed) } else { is_listed(&path) };
            if written.contains(&path) || (look == Look::Status && is_implied) {
                continue;
            }
            if look == Look::Listing && module_folders.contains(&path) {
                look = Look::Modules;
                digest = inputs.digest(&path, look);
            }
            inputs.paths.push((path.into_os_string().into_vec().into(), look, digest));
        }
        Ok(inputs)
    }
}

impl Program {
    /// Reads a string that ends with a NUL. A null pointer gives an empty one.
    fn read_text(&self, address: u64) -> io::Result<OsString> {
        let mut text = vec![0; libc::PATH_MAX as usize];
        if address != 0 {
            // The read stops short at the end of a mapping.
            self.memory.read_at(&mut text, address)?;
        }
        text.truncate(text.iter().position(|byte| *byte == 0).unwrap_or(text.len()));
        Ok(OsString::from_vec(text))
    }

    fn read_path(&self, PathArgument { folder, address }: PathArgument) -> io::Result<PathBuf> {
        let path = PathBuf::from(self.read_text(address)?);
        if folder == libc::AT_FDCWD || path.is_absolute() || path.as_os_str().is_empty() {
            return Ok(path);
        }
        Ok(fs::read_link(format!("/proc/{}/fd/{folder}", self.tracee.pid()))?.join(path))
    }

    /// Does nothing until the C library has been mapped.
    fn break_at_getenv(&mut self) -> io::Result<()> {
        for mapping in maps::read(self.tracee.pid())? {
            let name = mapping.name.rsplit('/').next().unwrap_or_default();
            if mapping.offset == 0 && (name == "libc.so.6" || name.starts_with("libc-2.")) {
                let offset =
                    find_symbol(&fs::read(&mapping.name)?, "getenv").ok_or(io::ErrorKind::InvalidData)?;
                self.getenv = Some(mapping.addresses.start + offset);
                return self.tracee.break_at(mapping.addresses.start + offset);
            }
        }
        Ok(())
    }

    fn check_saveable(&self) -> io::Result<()> {
        if self.getenv.is_none() {
            return Err(io::Error::other("it does not use glibc as a shared library"));
        }
        if !self.has_called_getenv {
            return Err(io::Error::other(
                "this machine has no hardware breakpoints, to see which variables it reads",
            ));
        }
        let pid = self.tracee.pid();
        if let Some((_, name)) = threads::others(pid)?.first() {
            return Err(io::Error::other(format!("it has started a thread ({name})")));
        }
        // One is the child that is to be saved.
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        if children.split_whitespace().count() > 1 {
            return Err(io::Error::other("it has started another process"));
        }
        Ok(())
    }
}

fn find_symbol(library: &[u8], wanted: &str) -> Option<u64> {
    let library = ElfBytes::<LittleEndian>::minimal_parse(library).ok()?;
    let (symbols, names) = library.dynamic_symbol_table().ok()??;
    let found =
        symbols.iter().find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|name| name == wanted))?;
    Some(found.st_value)
}
