//! A command of its own, which starts Python, watches it, and writes its memory file to stdout.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use arenite_memory::{Environment, Watcher};
use arenite_protocol::{SaveRequest, frame};

use crate::search_path;

pub fn save() -> io::Result<()> {
    let request: SaveRequest = frame::receive(io::stdin(), frame::MAX_REQUEST)?;
    // If this fails, the file is good wherever the working folder does not matter.
    let _ =
        std::fs::create_dir_all(&request.workdir).and_then(|()| std::env::set_current_dir(&request.workdir));
    let env: Environment = request.env.into_iter().collect();
    let (program, options) = request.interpreter.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let path = env.get(OsStr::new("PATH")).map(|path| path.as_bytes());
    let Some(executable) = search_path::find(program.as_bytes(), path) else {
        return Err(io::Error::other("it is not part of the image"));
    };

    // The pipes stay open and silent, as those of a command would.
    let (input, _input_writer) = io::pipe()?;
    let (_output_reader, output) = io::pipe()?;
    let python = || -> io::Result<Command> {
        let mut command = Command::new(&executable);
        command.arg0(program).args(options).env_clear().envs(&env);
        command
            .stdin(Stdio::from(input.try_clone()?))
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        Ok(command)
    };
    let mut watcher = Watcher::new(executable.clone(), env.clone());
    let child = watcher.run(python()?.args(["-c", "pass"]).envs(request.hook_env))?;
    let child = child.ok_or(io::ErrorKind::InvalidData)?;
    watcher.run(python()?.arg("-S").arg(&request.probe))?;

    let mut module_folders: Vec<PathBuf> = Vec::new();
    if let Some(folders) = env.get(OsStr::new("PYTHONPATH")) {
        module_folders.extend(std::env::split_paths(folders));
    }
    let inputs = watcher.finish(&module_folders)?;
    arenite_memory::save(child, inputs, &mut std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?))
}
