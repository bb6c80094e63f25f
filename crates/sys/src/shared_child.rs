//! A child that runs in its parent's memory until it executes a program, as after `vfork`. Unlike a fork, it
//! copies no page tables, takes no faults for them, and has none to tear down.
//!
//! The two share one heap and one set of thread-local variables, so they take turns:
//!
//! | | The parent | The child |
//! |---|---|---|
//! | After [`SharedChild::start`] | Does as it likes | Waits |
//! | During [`SharedChild::run`] | Makes only raw system calls | Does as it likes |

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use rustix::net::SendFlags;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::edits::{self, Edit};
use crate::errno::check;
use crate::process::{Fork, is_single_threaded};

/// As much as a main thread has. Only what is used costs anything.
const STACK: usize = 8 << 20;
const GUARD: usize = 64 << 10;

/// What the child executes, with no variables.
pub struct Program {
    pub executable: OwnedFd,
    pub arguments: Vec<CString>,
}

pub enum Failure<'a> {
    Edit(&'a Edit, Errno),
    Exec(io::Error),
}

struct Shared<'a> {
    body: &'a dyn Fn() -> Option<Program>,
    keep: &'a [BorrowedFd<'a>],
    /// The ends of a socket. The parent sends a byte for the child's turn, which is over when the socket closes.
    parents_end: RawFd,
    childs_end: RawFd,
    /// The program's arguments, and the list of pointers to them. They lie here so that the parent frees them.
    arguments: OnceLock<(Vec<CString>, Vec<*const c_char>)>,
    is_using_heap: AtomicBool,
    exec_errno: AtomicI32,
}

/// Dropping it before [`Self::run`] kills it.
pub struct SharedChild<'a> {
    pid: Pid,
    socket: UnixStream,
    has_run: bool,
    /// Not a `Box`, which the compiler takes for the only way to its content.
    shared: Arc<Shared<'a>>,
    _stack: Stack,
}

impl<'a> SharedChild<'a> {
    pub fn is_possible(fork: &Fork<'_>) -> bool {
        fork.cgroup.is_none() || cfg!(target_arch = "x86_64")
    }

    /// The child will run `body`, and execute what that returns, or else exit. Its descriptors are copies,
    /// so `body` must leave none of them in memory that outlasts it.
    pub fn start(fork: Fork<'a>, body: &'a dyn Fn() -> Option<Program>) -> io::Result<Self> {
        let (socket, childs_end) = UnixStream::pair()?;
        let stack = Stack::new()?;
        #[allow(clippy::arc_with_non_send_sync, reason = "the two processes take turns")]
        let shared = Arc::new(Shared {
            body,
            keep: fork.keep,
            parents_end: socket.as_raw_fd(),
            childs_end: childs_end.as_raw_fd(),
            arguments: OnceLock::new(),
            is_using_heap: AtomicBool::new(false),
            exec_errno: AtomicI32::new(0),
        });
        let flags = fork.namespaces.0 as c_int | libc::CLONE_VM;
        let argument = Arc::as_ptr(&shared).cast_mut().cast();
        // SAFETY: the child has its own stack, and touches nothing else until its turn. `Self` keeps the stack and
        // `shared` until the child has left this memory.
        let pid = unsafe {
            match fork.cgroup {
                None => check(libc::clone(in_child, stack.top(), flags | libc::SIGCHLD, argument))?,
                Some(cgroup) => clone_into_cgroup(flags, &stack, cgroup, argument)?,
            }
        };
        let pid = Pid::from_raw(pid).expect("only the child sees zero");
        Ok(Self { pid, socket, has_run: false, shared, _stack: stack })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Lets the child run, and makes `edits` meanwhile. Then writes one byte to `cue`: 1 if they worked, else 0.
    /// Returns once the child has executed its program or exited. The caller reaps it.
    ///
    /// If the child is killed in its turn, or takes longer than `timeout`, it may leave the heap in any state.
    /// This process then exits with `exit_code`.
    pub fn run<'e>(
        mut self,
        edits: &'e [Edit],
        cue: BorrowedFd<'_>,
        timeout: Duration,
        exit_code: u8,
    ) -> Result<(), Failure<'e>> {
        assert!(is_single_threaded(), "another thread would use the heap along with the child");
        self.has_run = true;
        let timeout = Timespec::try_from(timeout).ok();
        let edited = crate::signals::with_all_blocked(|| {
            // If the child has gone, the socket is closed already.
            let _ = rustix::net::send(&self.socket, &[1], SendFlags::NOSIGNAL);
            let edited = edits::apply(edits);
            let _ = rustix::io::write(cue, &[u8::from(edited.is_ok())]);
            let mut waits = [PollFd::new(&self.socket, PollFlags::IN)];
            let has_left = retry_on_intr(|| poll(&mut waits, timeout.as_ref())) == Ok(1);
            if !has_left || self.shared.is_using_heap.load(Ordering::Acquire) {
                let _ = kill_process(self.pid, Signal::KILL);
                let why = b"arenite: the sandbox was killed or got stuck while it started; try again\n";
                let _ = rustix::io::write(rustix::stdio::stderr(), why);
                // SAFETY: it only makes the system call.
                unsafe { libc::_exit(exit_code.into()) };
            }
            edited
        });
        edited.map_err(|(edit, errno)| Failure::Edit(edit, errno))?;
        match self.shared.exec_errno.load(Ordering::Acquire) {
            0 => Ok(()),
            errno => Err(Failure::Exec(io::Error::from_raw_os_error(errno))),
        }
    }
}

impl Drop for SharedChild<'_> {
    fn drop(&mut self) {
        if !self.has_run {
            let _ = kill_process(self.pid, Signal::KILL);
            let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        }
    }
}

extern "C" fn in_child(shared: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Shared` that lives for as long as this process is in its memory.
    let shared = unsafe { &*shared.cast::<Shared<'_>>() };
    // SAFETY: both numbers are open in this process's own table, where nothing else uses them.
    let socket = unsafe {
        rustix::io::close(shared.parents_end);
        BorrowedFd::borrow_raw(shared.childs_end)
    };
    if retry_on_intr(|| rustix::io::read(socket, &mut [0u8])) != Ok(1) {
        return 1;
    }

    shared.is_using_heap.store(true, Ordering::SeqCst);
    // SAFETY: the descriptors' owners belong to the parent, which has its own copies. That `body` uses none of
    // the closed ones is left to the caller, as with a fork.
    unsafe {
        crate::descriptors::close_all_but(
            [shared.keep, &[socket.as_fd()]].concat().iter().map(AsRawFd::as_raw_fd),
        )
    };
    let mut ready = None;
    if let Some(Program { executable, arguments }) =
        catch_unwind(AssertUnwindSafe(shared.body)).unwrap_or(None)
    {
        let pointers = arguments.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        let (_, pointers) = shared.arguments.get_or_init(|| (arguments, pointers));
        ready = Some((executable.into_raw_fd(), pointers.as_ptr()));
    }
    shared.is_using_heap.store(false, Ordering::SeqCst);

    if let Some((executable, arguments)) = ready {
        let variables = [std::ptr::null::<c_char>()];
        // SAFETY: both lists end with a null pointer, and their strings outlive the call.
        unsafe {
            libc::syscall(
                libc::SYS_execveat,
                executable,
                c"".as_ptr(),
                arguments,
                variables.as_ptr(),
                libc::AT_EMPTY_PATH,
            )
        };
        let errno = io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL);
        shared.exec_errno.store(errno, Ordering::Release);
    }
    1
}

/// The C library has no wrapper for `clone3`, and a child with a new stack cannot return from a plain call.
///
/// # Safety
/// `stack` and `argument` must stay valid for [`in_child`].
#[cfg(target_arch = "x86_64")]
unsafe fn clone_into_cgroup(
    flags: c_int,
    stack: &Stack,
    cgroup: BorrowedFd<'_>,
    argument: *mut c_void,
) -> io::Result<c_int> {
    let mut arguments = crate::process::clone_arguments(u64::from(flags as u32), cgroup);
    arguments[5] = stack.0 as u64;
    arguments[6] = STACK as u64;
    let returned: i64;
    // SAFETY: for the parent this is one system call. The child starts at the top of its own stack, which is
    // aligned, with the same registers. It calls `in_child` and exits, so it never reaches the code below.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "mov rdi, r12",
            "call r13",
            "mov edi, eax",
            "mov eax, {exit}",
            "syscall",
            "ud2",
            "2:",
            exit = const libc::SYS_exit,
            inlateout("rax") libc::SYS_clone3 => returned,
            in("rdi") arguments.as_ptr(),
            in("rsi") size_of_val(&arguments),
            in("r12") argument,
            in("r13") in_child as extern "C" fn(*mut c_void) -> c_int,
            out("rcx") _,
            out("r11") _,
        );
    }
    if returned < 0 { Err(io::Error::from_raw_os_error(-returned as i32)) } else { Ok(returned as c_int) }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn clone_into_cgroup(_: c_int, _: &Stack, _: BorrowedFd<'_>, _: *mut c_void) -> io::Result<c_int> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A mapping whose lowest pages are closed, so that an overflow faults.
struct Stack(*mut c_void);

impl Stack {
    fn new() -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
        // SAFETY: a new mapping, at an address of the kernel's choice, disturbs nothing.
        let stack = Self(unsafe { mmap_anonymous(std::ptr::null_mut(), STACK, access, flags)? });
        // SAFETY: the range is our own, and unused. The hint is optional.
        unsafe {
            let _ = rustix::mm::madvise(stack.0, STACK, rustix::mm::Advice::LinuxNoHugepage);
            mprotect(stack.0, GUARD, MprotectFlags::empty())?;
        }
        Ok(stack)
    }

    fn top(&self) -> *mut c_void {
        self.0.wrapping_byte_add(STACK)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the child has left this memory, or never started.
        let _ = unsafe { munmap(self.0, STACK) };
    }
}
