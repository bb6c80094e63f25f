//! The driver of JavaScript and TypeScript cells. It starts in `javascript/boot.js`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::instance::{Command, Instance};

/// The executable of `crates/typescript`.
static TYPESCRIPT_COMPILER: &[u8] = include_bytes!(env!("ARENITE_TYPESCRIPT"));

/// Only a `node` that is stuck takes this long to read the compiler.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

const MODULES: [(&str, &str); 12] = [
    ("./cell", include_str!("javascript/cell.js")),
    ("./channel", include_str!("javascript/channel.js")),
    ("./driver", include_str!("javascript/driver.js")),
    ("./edits", include_str!("javascript/edits.js")),
    ("./imports", include_str!("javascript/imports.js")),
    ("./interrupts", include_str!("javascript/interrupts.js")),
    ("./parser", include_str!("javascript/parser.js")),
    ("./rewrite", include_str!("javascript/rewrite.js")),
    ("./scope", include_str!("javascript/scope.js")),
    ("./traceback", include_str!("javascript/traceback.js")),
    ("./typescript", include_str!("javascript/typescript.js")),
    ("./watchdog", include_str!("javascript/watchdog.js")),
];

/// A driver for TypeScript then waits for [`send_typescript_compiler`].
pub fn command(is_typescript: bool) -> Command {
    let modules = serde_json::json!({"sources": BTreeMap::from(MODULES), "isTypeScript": is_typescript});
    let env = [
        ("ARENITE_DRIVER".into(), include_str!("javascript/boot.js").into()),
        ("ARENITE_MODULES".into(), modules.to_string().into()),
    ];
    let argv = [
        "node",
        // Node would otherwise abort after an interrupt has unwound a callback.
        "--no-force-async-hooks-checks",
        // Lets `import.meta.resolve` be told where the cell is.
        "--experimental-import-meta-resolve",
        "-e",
        "eval(process.env.ARENITE_DRIVER)",
    ];
    Command { env: env.into(), ..Command::new(argv) }
}

/// Sends it as a request is sent, so that it needs no mount and no name in the sandbox. If the driver does not
/// take it, the first cell tells what has become of the driver.
pub async fn send_typescript_compiler(instance: &Instance, driver: &str) {
    let send = async {
        let mut input = instance.input(driver).await?;
        input.write(format!("{}\n", TYPESCRIPT_COMPILER.len()).as_bytes()).await?;
        input.write(TYPESCRIPT_COMPILER).await?;
        input.flush().await
    };
    let _ = tokio::time::timeout(SEND_TIMEOUT, send).await;
}
