//! The driver of Python cells.

use crate::instance::Command;

pub fn command() -> Command {
    let texts = [
        ("ARENITE_DRIVER", include_str!("arenite_driver.py")),
        ("ARENITE_FORMATS", include_str!("arenite_formats.py")),
        ("ARENITE_MAGICS", include_str!("arenite_magics.py")),
    ];
    let env = texts.iter().map(|(name, text)| (name.into(), text.into())).collect();
    Command {
        env,
        ..Command::new([
            "python3",
            "-uc",
            "import os; exec(compile(os.environ.pop('ARENITE_DRIVER'), '<arenite_driver>', 'exec'))",
        ])
    }
}
