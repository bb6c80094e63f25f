//! The driver that passes cells on to a Jupyter kernel, and the program that lists the kernels.

use crate::instance::Command;
use crate::interpreter::types::Kernel;

/// Prints one line of JSON. The arguments of `KernelSpecManager` are the driver's.
const LIST_KERNELS: &str = "
import json
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.paths import jupyter_path
specs = KernelSpecManager(kernel_dirs=jupyter_path('kernels'), ensure_native_kernel=False).get_all_specs()
print('\\n' + json.dumps({name: found['spec']['language'] for name, found in specs.items()}))
";

pub fn command(kernel: &Kernel) -> Command {
    let mut command = run_python(&kernel.python, include_str!("arenite_jupyter.py"));
    command.argv.push(kernel.name.clone().into());
    command
}

/// The last line of its output maps each kernel's name to its language.
pub fn list_command(python: &str) -> Command {
    run_python(python, LIST_KERNELS)
}

/// Nothing is imported from the working folder, where a `json.py` may lie.
fn run_python(python: &str, program: &str) -> Command {
    let start = "import sys; sys.path = [folder for folder in sys.path if folder]; import os; \
                 exec(compile(os.environ.pop('ARENITE_DRIVER'), '<arenite_jupyter>', 'exec'))";
    let env = [("ARENITE_DRIVER".into(), program.into())].into();
    Command { env, ..Command::new([python, "-c", start]) }
}
