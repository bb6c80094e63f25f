//! Finds the Jupyter kernel that a language's name stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_common::{Error, Result};
use arenite_isolation::Backend;
use arenite_protocol::{Outcome, Stdio};

use super::drivers::jupyter;
use super::language::CellLanguage;
use super::types::Kernel;
use crate::instance::{Command, Instance};

/// The first that has `jupyter_client` is used. A virtual environment on PATH hides the system's packages.
const PYTHONS: [&str; 3] = ["python3", "/usr/local/bin/python3", "/usr/bin/python3"];
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LIST_BYTES: usize = 64 << 10;

const OWN_LANGUAGES: &str = "python, javascript, typescript, bash";
const EXAMPLE: &str = "for R on Debian, `apt-get install python3-jupyter-client r-cran-irkernel`";

/// Each kernel's language, by the kernel's name. Both are in lower case.
type Installed = BTreeMap<String, String>;

/// Also returns the one name under which its contexts are listed, whichever was asked for.
pub async fn find(instance: &Instance, wanted: &str) -> Result<(CellLanguage, Kernel)> {
    let missing = format!("the sandbox has no language {wanted:?}; choose one of {OWN_LANGUAGES}");
    if instance.facts().backend == Backend::Process {
        return Err(Error::invalid(format!(
            "{missing}. A Jupyter kernel needs sockets, which the process back end lacks; use another back end"
        )));
    }
    for python in PYTHONS {
        let Some(installed) = list(instance, python).await? else { continue };
        let Some(name) = choose(&installed, wanted) else {
            let names = installed.keys().map(|name| usual_name(&installed, name));
            let others: String = names.filter(|name| !is_own(name)).map(|name| format!(", {name}")).collect();
            return Err(Error::invalid(format!(
                "{missing}{others}, or install a Jupyter kernel for it: {EXAMPLE}"
            )));
        };
        let kernel = Kernel { name: name.into(), language: installed[name].clone(), python: python.into() };
        return Ok((CellLanguage::Kernel(usual_name(&installed, name).into()), kernel));
    }
    Err(Error::invalid(format!(
        "{missing}. Any other needs a Jupyter kernel and the Python package jupyter_client, which the sandbox \
         lacks: {EXAMPLE}"
    )))
}

/// Jupyter's protocol has no way to set variables, so the driver has code for each of these languages.
pub fn takes_variables(kernel: &Kernel) -> bool {
    matches!(kernel.language.as_str(), "python" | "r")
}

/// `None` if there is no such Python, or it has no `jupyter_client`.
async fn list(instance: &Instance, python: &str) -> Result<Option<Installed>> {
    let command = Command {
        user: instance.sudo_account(),
        // This keeps it out of the list of commands.
        stdio: Stdio::Driven,
        timeout: Some(LIST_TIMEOUT),
        ..jupyter::list_command(python)
    };
    let mut execution = instance.start(command).await?;
    let (output, ending) = execution.capture(MAX_LIST_BYTES).await?;
    let stdout = String::from_utf8_lossy(&output.stdout).to_lowercase();
    match ending.outcome {
        Outcome::Exited(0) => Ok(serde_json::from_str(stdout.lines().last().unwrap_or_default()).ok()),
        Outcome::Exited(_) | Outcome::FailedToStart { .. } => Ok(None),
        _ => {
            let why = execution.verdict(&ending).remark().unwrap_or("it was killed").to_owned();
            Err(Error::invalid(format!("cannot list the sandbox's Jupyter kernels: {why}")))
        }
    }
}

/// The kernel with that name, or else the first with that language.
fn choose<'a>(installed: &'a Installed, wanted: &str) -> Option<&'a str> {
    if let Some((name, _)) = installed.get_key_value(wanted) {
        return Some(name);
    }
    installed.iter().find(|(_, language)| *language == wanted).map(|(name, _)| name.as_str())
}

/// A kernel's language if that leads to it and can be part of a URL, and else its name.
fn usual_name<'a>(installed: &'a Installed, name: &'a str) -> &'a str {
    let language = &installed[name];
    let is_plain = !language.is_empty() && language.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_plain && !is_own(language) && choose(installed, language) == Some(name) { language } else { name }
}

fn is_own(name: &str) -> bool {
    !matches!(CellLanguage::named(name), CellLanguage::Kernel(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_has_one_usual_name_that_leads_back_to_it() {
        let kernels = [("ir", "r"), ("ir-old", "r"), ("myenv", "python"), ("xcpp17", "c++17"), ("odd", "")];
        let installed: Installed = kernels.map(|(name, language)| (name.into(), language.into())).into();
        let usual = kernels.map(|(name, _)| usual_name(&installed, name));
        assert_eq!(usual, ["r", "ir-old", "myenv", "xcpp17", "odd"]);
        assert_eq!(usual.map(|name| choose(&installed, name)), kernels.map(|(name, _)| Some(name)));
        assert_eq!((choose(&installed, "c++17"), choose(&installed, "java")), (Some("xcpp17"), None));
    }
}
