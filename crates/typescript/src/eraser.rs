//! The state of the walk in `visitor.rs`, and what counts as only a type.

use std::collections::HashMap;

use oxc_ast::ast::*;
use oxc_span::Span;

use crate::edits::Edits;

pub struct SyntaxError {
    pub offset: u32,
    pub message: String,
}

/// Of an enum or a namespace.
#[derive(Clone, Default)]
pub struct Member<'a> {
    pub name: &'a str,
    /// Exported with `let` or `var`.
    pub is_variable: bool,
    /// Its own, if it is itself an enum or a namespace.
    pub members: Vec<Member<'a>>,
}

pub struct Eraser<'a> {
    pub edits: Edits<'a>,
    /// The names in this block that an enum or a namespace would add to, with the members that they have so far.
    pub mergeable: HashMap<&'a str, Vec<Member<'a>>>,
    /// Variables that another block of an enclosing namespace exports, each after that namespace's name.
    pub out_of_reach: Vec<(&'a str, &'a str)>,
    error: Option<SyntaxError>,
}

pub fn is_only_a_type(statement: &Statement) -> bool {
    match statement {
        Statement::ImportDeclaration(import) => import.import_kind.is_type(),
        Statement::ExportAllDeclaration(export) => export.export_kind.is_type(),
        Statement::ExportFromDeclaration(export) => export.export_kind.is_type(),
        Statement::ExportNamedDeclaration(export) => export.export_kind.is_type(),
        Statement::ExportDeclaration(export) => declares_only_a_type(&export.declaration),
        Statement::ExportDefaultDeclaration(export) => match &export.declaration {
            ExportDefaultDeclarationKind::FunctionDeclaration(function) => function.body.is_none(),
            ExportDefaultDeclarationKind::TSInterfaceDeclaration(_) => true,
            _ => false,
        },
        Statement::TSNamespaceExportDeclaration(_) => true,
        _ => statement.as_declaration().is_some_and(declares_only_a_type),
    }
}

fn declares_only_a_type(declaration: &Declaration) -> bool {
    match declaration {
        _ if declaration.declare() || declaration.is_type() => true,
        Declaration::FunctionDeclaration(function) => function.body.is_none(),
        Declaration::TSImportEqualsDeclaration(import) => import.import_kind.is_type(),
        Declaration::TSNamespaceDeclaration(namespace) => !has_values(namespace),
        Declaration::TSExternalModuleDeclaration(_) | Declaration::TSGlobalDeclaration(_) => true,
        _ => false,
    }
}

fn has_values(namespace: &TSNamespaceDeclaration) -> bool {
    match &namespace.body {
        TSNamespaceDeclarationBody::TSNamespaceDeclaration(inner) => has_values(inner),
        TSNamespaceDeclarationBody::TSModuleBlock(block) => !block.body.iter().all(is_only_a_type),
    }
}

impl<'a> Eraser<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { edits: Edits::new(source), mergeable: HashMap::new(), out_of_reach: Vec::new(), error: None }
    }

    pub fn finish(self) -> Result<String, SyntaxError> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(self.edits.apply()),
        }
    }

    pub fn refuse(&mut self, span: Span, message: impl Into<String>) {
        self.error.get_or_insert(SyntaxError { offset: span.start, message: message.into() });
    }

    /// With a type erased, the next line could otherwise be taken to continue this one.
    pub fn end_with_semicolon(&mut self, span: Span) {
        if !self.edits.text(span).ends_with(';') {
            self.edits.insert(span.end, ";");
        }
    }
}
