//! The value of `--chmod`: an octal mode, or changes such as `u=rwX,go-w`.

#[derive(Clone, Debug)]
pub enum Chmod {
    Octal(u32),
    Symbolic(Vec<Change>),
}

#[derive(Clone, Debug)]
pub struct Change {
    /// The bits of the classes that it is for.
    classes: u32,
    operator: char,
    rights: String,
}

const OPERATORS: [char; 3] = ['+', '-', '='];

fn class_bits(letter: char) -> Option<u32> {
    match letter {
        'u' => Some(0o4700),
        'g' => Some(0o2070),
        'o' => Some(0o1007),
        'a' => Some(0o7777),
        _ => None,
    }
}

fn read_changes(text: &str) -> Option<Vec<Change>> {
    let mut changes = Vec::new();
    for clause in text.split(',') {
        let (letters, rest) = clause.split_at(clause.find(OPERATORS)?);
        let mut classes = if letters.is_empty() { 0o7777 } else { 0 };
        for letter in letters.chars() {
            classes |= class_bits(letter)?;
        }
        for c in rest.chars() {
            if OPERATORS.contains(&c) {
                changes.push(Change { classes, operator: c, rights: String::new() });
            } else if "rwxXstugo".contains(c) {
                changes.last_mut()?.rights.push(c);
            } else {
                return None;
            }
        }
    }
    Some(changes)
}

impl Chmod {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = match u32::from_str_radix(text, 8) {
            Ok(mode) if mode <= 0o7777 => Some(Self::Octal(mode)),
            _ => read_changes(text).map(Self::Symbolic),
        };
        parsed.ok_or_else(|| format!("--chmod={text:.80} is not a mode; write one such as 755 or u+x,go-w"))
    }

    pub fn apply(&self, original: u32, is_folder: bool) -> u32 {
        let changes = match self {
            Self::Octal(mode) => return *mode,
            Self::Symbolic(changes) => changes,
        };
        let mut mode = original;
        for Change { classes, operator, rights } in changes {
            let bits_of = |right| match right {
                'r' => 0o444,
                'w' => 0o222,
                'x' => 0o111,
                'X' if is_folder || original & 0o111 != 0 => 0o111,
                's' => 0o6000,
                't' => 0o1000,
                'u' => (mode >> 6 & 7) * 0o111,
                'g' => (mode >> 3 & 7) * 0o111,
                'o' => (mode & 7) * 0o111,
                _ => 0,
            };
            let bits = rights.chars().fold(0, |bits, right| bits | bits_of(right)) & classes;
            mode = match operator {
                '+' => mode | bits,
                '-' => mode & !bits,
                _ => mode & !classes | bits,
            };
        }
        mode
    }
}
