//! Tells from a program's last words what its sandbox lacked.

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
pub struct LastWords([Vec<u8>; 2]);

impl LastWords {
    pub fn hear(&mut self, stream: Stream, bytes: &[u8]) {
        let kept = &mut self.0[usize::from(stream == Stream::Stdout)];
        kept.extend_from_slice(&bytes[bytes.len().saturating_sub(KEPT)..]);
        kept.drain(..kept.len().saturating_sub(KEPT));
    }

    pub fn hint(&self, online: bool) -> Option<String> {
        let said = |words: &str| self.0.iter().any(|kept| String::from_utf8_lossy(kept).contains(words));
        let other = if !online && OFFLINE.into_iter().any(said) {
            Some("the sandbox has no network; give it one with --net public, or --allow HOST")
        } else {
            said("can't open file '/workspace/")
                .then_some("the sandbox has none of your files; add --copy PATH, or --project .")
        };
        self.missing_module().or(other.map(Into::into))
    }

    fn missing_module(&self) -> Option<String> {
        let module = self.0.iter().find_map(|words| {
            let words = String::from_utf8_lossy(words);
            let name = words.rsplit_once(": No module named ")?.1.trim_start_matches('\'');
            let name: String = name
                .chars()
                .take_while(|c| c.is_ascii_alphanumeric() || "_.".contains(*c))
                .take(100)
                .collect();
            // Python names a module within a package only if the package is there.
            Some(name).filter(|name| !name.is_empty() && !name.contains('.'))
        })?;
        let package = PACKAGES
            .iter()
            .find(|(known, _)| *known == module)
            .map_or(module.as_str(), |(_, package)| package);
        Some(format!(
            "the sandbox has no module {module}; install it with --with {package}, choose an environment that has it \
             with --python, or if it is your own code, work in its folder with --project"
        ))
    }
}
