//! The client's paths. They are only names here, so no link is followed.

use std::path::{Component, Path, PathBuf};

/// Without `.`, and without `..` where a folder comes before it.
pub fn normalise_path(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match (part, plain.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => {
                plain.pop();
            }
            _ => plain.push(part),
        }
    }
    if plain.as_os_str().is_empty() { ".".into() } else { plain }
}

pub fn join(folder: &str, path: &str) -> String {
    normalise_path(&Path::new(folder).join(path)).to_string_lossy().into_owned()
}

pub fn folder_of(file: &str) -> String {
    join(file, "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_one_spelling() {
        assert_eq!(
            [join("/a/b", "../.././../c"), join("a", "../../c"), join("a", "/c/")],
            ["/c", "../c", "/c"]
        );
        assert_eq!([folder_of("compose.yaml"), folder_of("/a/compose.yaml")], [".", "/a"]);
    }
}
