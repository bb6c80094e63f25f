//! Turns the edits into a patch, with each file in the form that `git apply` expects.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::attributes::{Attributes, Conversion, Filter};
use super::baseline::Baseline;
use super::edits::name_beside;
use super::filters::{self, Output};
use super::line_ends::{Counts, Text};
use super::merge::is_taken_by_lines;
use super::patch::{self, Form};
use super::spool::{Edit, Spool};
use super::summary::{Remark, Remarks};
use crate::project::checkout::Project;
use crate::project::tree::{Tree, Version};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\n";

pub struct Writer<'a> {
    pub project: &'a Project,
    pub baseline: &'a Baseline,
    pub spool: &'a Spool,
    pub attributes: &'a Attributes,
    pub utf8_only: bool,
}

impl Writer<'_> {
    /// Writes the files that only git can convert to the folder `inputs`, and returns how many there are.
    pub fn write_filter_inputs(&self, inputs: &Path) -> io::Result<usize> {
        let mut count = 0;
        for name in self.spool.names() {
            let conversion = self.attributes.conversion(name);
            if conversion.filter == Filter::None && !conversion.has_ident && !conversion.has_encoding {
                continue;
            }
            let edit = self.spool.get(name)?;
            for (side, is_needed) in [&edit.old, &edit.new].into_iter().zip(needs_git(&edit, conversion)) {
                if let Some(version) = side
                    && is_needed
                {
                    filters::write_input(inputs, count, &self.project.prefix().join(name), &version.content)?;
                    count += 1;
                }
            }
        }
        Ok(count)
    }

    /// `converted` has what git has made of those.
    pub fn write(&self, path: &Path, mut converted: Output, remarks: &mut Remarks) -> io::Result<()> {
        let mut patch = BufWriter::new(File::create(path)?);
        // Git may go by the new ones as it writes the result.
        let has_new_attributes = self.spool.names().any(|name| name.ends_with(".gitattributes"));
        for name in self.spool.names() {
            let mut conversion = self.attributes.conversion(name);
            conversion.line_ends.writes_crlf &= !has_new_attributes;
            let mut edit = self.spool.get(name)?;
            let [old_needs_git, new_needs_git] = needs_git(&edit, conversion);
            let old =
                if old_needs_git { converted.next().or_else(|| self.unchanged_blob(name)) } else { None };
            let new = if new_needs_git { converted.next() } else { None };
            if old.is_some() != old_needs_git || new.is_some() != new_needs_git {
                remarks.add(Remark::NotFiltered, name);
                self.write_beside(&mut patch, name, edit.new)?;
                continue;
            }
            for (side, content) in [(&mut edit.old, old), (&mut edit.new, new)] {
                if let (Some(version), Some(content)) = (side, content) {
                    version.content = content;
                }
            }
            if old_needs_git || new_needs_git {
                conversion = Conversion::default();
            }
            self.write_edit(&mut patch, name, edit, conversion)?;
        }
        patch.flush()
    }

    /// What git made of the real file when it last saw it, if the file is still the same.
    fn unchanged_blob(&self, name: &Path) -> Option<Vec<u8>> {
        let stamp = Tree::at(&self.project.path).ok()?.find(name).ok()??.stamp;
        if self.baseline.is_unchanged(name, Some(stamp)) { self.baseline.blob(name) } else { None }
    }

    fn write_beside(&self, patch: &mut impl Write, name: &Path, new: Option<Version>) -> io::Result<()> {
        let real = Tree::at(&self.project.path)?;
        if let Some(version) = &new
            && let Some(beside) = name_beside(&real, name, version, |other| self.spool.has(other))?
        {
            self.write_edit(patch, &beside, Edit { old: None, new }, Conversion::default())?;
        }
        Ok(())
    }

    fn write_edit(
        &self,
        patch: &mut impl Write,
        name: &Path,
        edit: Edit,
        conversion: Conversion,
    ) -> io::Result<()> {
        let Edit { mut old, mut new } = edit;
        // A file cannot turn into a link in one step.
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.is_link() != new.is_link()) {
            self.write_edit(patch, name, Edit { old, new: None }, conversion)?;
            return self.write_edit(patch, name, Edit { old: None, new }, conversion);
        }
        let is_link = old.iter().chain(&new).any(Version::is_link);
        let conversion =
            if is_link || has_same_content(&old, &new) { Conversion::default() } else { conversion };
        if conversion.filter == Filter::Lfs
            && let Some(old) = &mut old
        {
            to_lfs_pointer(&mut old.content);
        }
        let form = self.choose_form(&mut old, &mut new, conversion);
        if old == new {
            return Ok(());
        }
        let name = self.project.prefix().join(name);
        patch::write(patch, &name, old.as_ref(), new.as_ref(), form, self.attributes.object_format())
    }

    /// Also gives both sides the line ends that the form needs.
    fn choose_form(
        &self,
        old: &mut Option<Version>,
        new: &mut Option<Version>,
        conversion: Conversion,
    ) -> Form {
        let line_ends = conversion.line_ends;
        let is_binary = |version: &Version| {
            !is_taken_by_lines(&version.content)
                || (self.utf8_only && str::from_utf8(&version.content).is_err())
        };
        if old.iter().chain(&*new).any(is_binary) {
            if let Some(old) = old {
                line_ends.normalize(&mut old.content);
            }
            return Form::Binary;
        }
        if old.iter().chain(&*new).all(|version| line_ends.restores(&version.content)) {
            for version in old.iter_mut().chain(new) {
                line_ends.normalize(&mut version.content);
            }
            return Form::Hunks;
        }
        // Git leaves the file's line ends alone only if it sees a CRLF among the patch's old lines.
        if line_ends.text != Text::Never
            && old.as_ref().is_some_and(|old| Counts::of(&old.content).is_mixed())
        {
            return Form::WholeFile;
        }
        Form::Hunks
    }
}

fn has_same_content(old: &Option<Version>, new: &Option<Version>) -> bool {
    old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.content == new.content)
}

/// Whether git has to convert the old side, and the new one.
fn needs_git(edit: &Edit, conversion: Conversion) -> [bool; 2] {
    if has_same_content(&edit.old, &edit.new) && edit.old.iter().chain(&edit.new).all(|it| !it.is_link()) {
        return [false; 2];
    }
    let is_needed = |side: &Option<Version>, is_filtered: bool| {
        let Some(version) = side.as_ref().filter(|version| !version.is_link()) else { return false };
        let has_id = conversion.has_ident && version.content.windows(4).any(|text| text == b"$Id:");
        is_filtered || conversion.has_encoding || has_id
    };
    let old = is_needed(&edit.old, matches!(conversion.filter, Filter::CleanOnly | Filter::Other));
    let new = is_needed(&edit.new, conversion.filter == Filter::Other);
    // Whatever else is done to the old side must then be git's doing too.
    let has_old_file = edit.old.as_ref().is_some_and(|version| !version.is_link());
    [old || (new && has_old_file), new]
}

fn to_lfs_pointer(content: &mut Vec<u8>) {
    let is_pointer = content.len() < 1024 && content.starts_with(LFS_POINTER.as_bytes());
    if !content.is_empty() && !is_pointer {
        let digest = arenite_image::digest::of(content);
        *content = format!("{LFS_POINTER}oid sha256:{digest}\nsize {}\n", content.len()).into();
    }
}
