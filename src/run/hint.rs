//! Tells from the end of a program's output what its sandbox lacked.

use arenite_sandbox::Stream;

const KEPT: usize = 4096;

const OFFLINE: [&str; 4] =
    ["failure in name resolution", "Could not resolve host", "EAI_AGAIN", "Network is unreachable"];

/// Modules that are known to the index by another name.
#[rustfmt::skip]
const PACKAGES: [(&str, &str); 10] = [
    ("yaml", "pyyaml"), ("PIL", "pillow"), ("sklearn", "scikit-learn"), ("cv2", "opencv-python-headless"),
    ("bs4", "beautifulsoup4"), ("dateutil", "python-dateutil"), ("dotenv", "python-dotenv"), ("jwt", "pyjwt"),
    ("skimage", "scikit-image"), ("attr", "attrs"),
];

/// The end of each stream.
#[derive(Default)]
pub struct OutputTail([Vec<u8>; 2]);

impl OutputTail {
    pub fn add(&mut self, stream: Stream, bytes: &[u8]) {
        let kept = &mut self.0[usize::from(stream == Stream::Stdout)];
        kept.extend_from_slice(&bytes[bytes.len().saturating_sub(KEPT)..]);
        kept.drain(..kept.len().saturating_sub(KEPT));
    }

    pub fn hint(&self, online: bool) -> Option<String> {
        let said = |words: &str| self.0.iter().any(|kept| String::from_utf8_lossy(kept).contains(words));
        if let Some(module) = self.0.iter().find_map(|tail| missing_module(tail)) {
            return Some(module_hint(&module));
        }
        if !online && OFFLINE.into_iter().any(said) {
            return Some("the sandbox has no network; give it one with --net public, or --allow HOST".into());
        }
        if said("can't open file '/workspace/") {
            return Some("the sandbox has none of your files; add --copy PATH, or --project .".into());
        }
        None
    }
}

fn missing_module(output: &[u8]) -> Option<String> {
    let output = String::from_utf8_lossy(output);
    let (_, rest) = output.rsplit_once(": No module named ")?;
    let is_in_name = |c: &char| c.is_ascii_alphanumeric() || "_.".contains(*c);
    let name: String = rest.trim_start_matches('\'').chars().take_while(is_in_name).take(100).collect();
    // Python names a module within a package only if the package is there.
    if name.is_empty() || name.contains('.') {
        return None;
    }
    Some(name)
}

fn module_hint(module: &str) -> String {
    let package = match PACKAGES.iter().find(|(known, _)| *known == module) {
        Some((_, package)) => package,
        None => module,
    };
    format!(
        "the sandbox has no module {module}; install it with --with {package}, choose an environment that has it \
         with --python, or if it is your own code, work in its folder with --project"
    )
}
