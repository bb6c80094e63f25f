//! The command line of `sudo`. No I/O.

use arenite_protocol::ByteBuf;

pub const USAGE: &str = "usage: sudo [-EHinSs] [-u USER] [-g GROUP] [-D FOLDER] [NAME=VALUE...] COMMAND";

/// Each with its letter, and whether it takes a value.
#[rustfmt::skip]
const KNOWN: [(&str, char, bool); 16] = [
    ("user", 'u', true), ("group", 'g', true), ("chdir", 'D', true), ("prompt", 'p', true), ("preserve-env", 'E', false),
    ("login", 'i', false), ("shell", 's', false), ("set-home", 'H', false), ("non-interactive", 'n', false),
    ("stdin", 'S', false), ("askpass", 'A', false), ("reset-timestamp", 'k', false), ("remove-timestamp", 'K', false),
    ("validate", 'v', false), ("list", 'l', false), ("version", 'V', false),
];

#[derive(Debug, Default, PartialEq)]
pub struct Options {
    pub user: Option<String>,
    pub group: Option<String>,
    pub folder: Option<String>,
    pub keep_all: bool,
    /// The names of variables to keep.
    pub keep: Vec<String>,
    pub login: bool,
    pub shell: bool,
    /// What to print, in place of running a command.
    pub answer: Option<&'static str>,
    pub assignments: Vec<ByteBuf>,
    pub command: Vec<ByteBuf>,
}

impl Options {
    pub fn parse(arguments: Vec<ByteBuf>) -> Result<Self, String> {
        let mut options = Self::default();
        let mut words = arguments.into_iter().peekable();
        let text = |word: ByteBuf| String::from_utf8_lossy(&word).into_owned();
        let assigns = |word: &ByteBuf| word.iter().find(|byte| b"=/".contains(byte)) == Some(&b'=');
        while let Some(word) = words.next_if(|word| word.starts_with(b"-") || assigns(word)) {
            if !word.starts_with(b"-") {
                options.assignments.push(word);
                continue;
            }
            let word = text(word);
            let unknown = || format!("{word} is not supported\n{USAGE}");
            let mut value = |attached: &str| match attached {
                "" => words.next().map(text).ok_or(format!("{word} needs a value")),
                attached => Ok(attached.into()),
            };
            if word == "--" {
                break;
            } else if let Some(long) = word.strip_prefix("--") {
                let (name, attached) = long.split_once('=').unwrap_or((long, ""));
                let (_, letter, takes_value) =
                    KNOWN.iter().find(|known| known.0 == name).ok_or_else(unknown)?;
                options.set(*letter, if *takes_value { value(attached)? } else { attached.into() });
                continue;
            }
            for (at, letter) in word.char_indices().skip(1) {
                let (.., takes_value) = KNOWN.iter().find(|known| known.1 == letter).ok_or_else(unknown)?;
                options.set(letter, if *takes_value { value(&word[at + 1..])? } else { String::new() });
                if *takes_value {
                    break;
                }
            }
        }
        options.command = words.collect();
        if !options.command.is_empty() && options.answer == Some("") {
            options.answer = None;
        }
        let has_work =
            !options.command.is_empty() || options.login || options.shell || options.answer.is_some();
        if has_work { Ok(options) } else { Err(USAGE.into()) }
    }

    fn set(&mut self, letter: char, value: String) {
        match letter {
            'u' => self.user = Some(value),
            'g' => self.group = Some(value),
            'D' => self.folder = Some(value),
            'E' if value.is_empty() => self.keep_all = true,
            'E' => self.keep.extend(value.split(',').map(Into::into)),
            'i' => self.login = true,
            's' => self.shell = true,
            'k' | 'K' | 'v' => self.answer = Some(""),
            'l' => self.answer = Some("(ALL : ALL) NOPASSWD: ALL\n"),
            'V' => self.answer = Some("Arenite's sudo\n"),
            // No password is ever asked for, and HOME is always set.
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<ByteBuf> {
        line.split_whitespace().map(|word| ByteBuf::from(word.as_bytes())).collect()
    }

    #[test]
    fn options_are_read_however_they_are_spelled_and_end_at_the_command() {
        let expected = Options {
            user: Some("me".into()),
            keep_all: true,
            assignments: words("A=1"),
            command: words("env -i B=2"),
            ..Options::default()
        };
        for line in ["-E -u me A=1", "-nEume A=1 --", "A=1 --user=me --preserve-env", "--user me -k -HE A=1"]
        {
            assert_eq!(
                Options::parse(words(&format!("{line} env -i B=2"))).as_ref(),
                Ok(&expected),
                "{line}"
            );
        }
        assert_eq!(Options::parse(words("./a=b")).unwrap().command, words("./a=b"));
        for line in ["", "-u", "-é ls", "--edit x"] {
            assert!(Options::parse(words(line)).is_err(), "{line}");
        }
    }
}
