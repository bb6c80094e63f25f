//! The driver of Python cells. `python/arenite_driver.py` describes its parts.

use crate::instance::Command;
use crate::warm::leading_imports::leading_imports;
use crate::warm::recipe::Imports;

/// Each is a module, which is compiled when it is first imported.
const MODULES: [(&str, &str); 15] = [
    ("arenite_awaiting", include_str!("python/arenite_awaiting.py")),
    ("arenite_channel", include_str!("python/arenite_channel.py")),
    ("arenite_charts", include_str!("python/arenite_charts.py")),
    ("arenite_commands", include_str!("python/arenite_commands.py")),
    ("arenite_descriptors", include_str!("python/arenite_descriptors.py")),
    ("arenite_display", include_str!("python/arenite_display.py")),
    ("arenite_driver", include_str!("python/arenite_driver.py")),
    ("arenite_errors", include_str!("python/arenite_errors.py")),
    ("arenite_formats", include_str!("python/arenite_formats.py")),
    ("arenite_imports", include_str!("python/arenite_imports.py")),
    ("arenite_ipython", include_str!("python/arenite_ipython.py")),
    ("arenite_libraries", include_str!("python/arenite_libraries.py")),
    ("arenite_magics", include_str!("python/arenite_magics.py")),
    ("arenite_plain", include_str!("python/arenite_plain.py")),
    ("arenite_saving", include_str!("python/arenite_saving.py")),
];

/// Prepares the driver, unless this process has done so already, and then serves.
const PROGRAM: &str = "import os, sys; source = os.environ.pop('ARENITE_DRIVER'); \
    'arenite_driver' in sys.modules or exec(source, {}); sys.modules['arenite_driver'].serve()";

pub fn command(first_cell: &str) -> Command {
    let env = [("ARENITE_DRIVER".into(), source("prepare()").into())].into();
    let modules = leading_imports(first_cell).into_iter().map(|name| format!("{name}?")).collect();
    let first_imports = Imports { prepare: source("prepare_ahead()"), modules };
    Command { env, first_imports, ..Command::new(["python3", "-u", "-c", PROGRAM]) }
}

/// By its new variable, a copy knows that it is not just the child of a fork.
pub fn restored_command() -> Command {
    let env = [("ARENITE_RESTORED".into(), arenite_common::random_hex::<8>().into())].into();
    Command { env, ..Command::new(["python3", "-u", "-c", PROGRAM]) }
}

fn source(call: &str) -> String {
    // A JSON object of strings is also a Python dict.
    let modules = serde_json::Value::from_iter(MODULES);
    format!("{}\nload_driver({modules}).{call}\n", include_str!("python/start.py"))
}
