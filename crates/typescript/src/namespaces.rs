//! Spells out namespaces. As an enum does, each becomes a function that adds members to an object.
//!
//! Declarations of one name merge within a block. In a later cell, they replace the object.

use oxc_ast::ast::*;
use oxc_ast_visit::Visit;
use oxc_span::Span;

use crate::eraser::{Eraser, Member, is_only_a_type};

fn members_of<'a>(declaration: &Declaration<'a>) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    if let Declaration::VariableDeclaration(variables) = declaration {
        let is_variable = variables.kind != VariableDeclarationKind::Const;
        for id in variables.declarations.iter().flat_map(|declarator| declarator.id.get_binding_identifiers())
        {
            members.push(Member { name: id.name.as_str(), is_variable, members: Vec::new() });
        }
    } else if let Some(id) = declaration.id() {
        members.push(Member { name: id.name.as_str(), ..Member::default() });
    }
    members
}

fn export_code(member: &Member) -> String {
    let name = member.name;
    if member.is_variable {
        let accessors = format!("get:()=>{name},set:$value=>{{{name}=$value}}");
        format!("({{}}).constructor.defineProperty($members,\"{name}\",{{enumerable:true,{accessors}}});")
    } else {
        format!("$members.{name}={name};")
    }
}

impl<'a> Eraser<'a> {
    /// The code up to the first member. It is all declarations, so it gives the cell no value.
    pub fn open_members(&mut self, name: &'a str) -> String {
        let mut code = String::new();
        if !self.mergeable.contains_key(name) {
            code += &format!("let {name}={{}};");
        }
        code += "var{}=[($members=>{";
        for member in self.mergeable.entry(name).or_default() {
            if !member.is_variable {
                code += &format!("var {0}=$members.{0};", member.name);
            }
        }
        code + "{"
    }

    /// `end` is just after the closing brace.
    pub fn close_members(&mut self, name: &str, end: u32) {
        self.edits.insert(end, format!("}})({name})];"));
    }

    pub fn namespace(&mut self, namespace: &TSNamespaceDeclaration<'a>) {
        let opening = self.open_members(namespace.id.name.as_str());
        self.edits.replace(Span::new(namespace.span.start, namespace.id.span.end), opening);
        self.namespace_body(namespace);
    }

    fn namespace_body(&mut self, namespace: &TSNamespaceDeclaration<'a>) {
        let name = namespace.id.name.as_str();
        let mut members = self.mergeable.remove(name).unwrap_or_default();
        let outer = std::mem::take(&mut self.mergeable);
        let reach = self.out_of_reach.len();
        for member in &members {
            if member.is_variable {
                self.out_of_reach.push((name, member.name));
            } else {
                self.mergeable.insert(member.name, member.members.clone());
            }
        }
        // The opening brace or the dot.
        let after_name = self.edits.token_at(namespace.id.span.end);
        self.edits.erase(after_name);
        match &namespace.body {
            TSNamespaceDeclarationBody::TSNamespaceDeclaration(inner) => {
                let member = Member { name: inner.id.name.as_str(), ..Member::default() };
                let opening = self.open_members(member.name);
                self.edits.replace(inner.id.span, opening);
                self.namespace_body(inner);
                self.edits.insert(namespace.span.end, export_code(&member) + "}");
                members.push(member);
            }
            TSNamespaceDeclarationBody::TSModuleBlock(block) => {
                for statement in &block.body {
                    members.extend(self.namespace_statement(statement));
                }
            }
        }
        self.close_members(name, namespace.span.end);
        for member in &mut members {
            member.members = self.mergeable.get(member.name).cloned().unwrap_or_default();
        }
        self.out_of_reach.truncate(reach);
        self.mergeable = outer;
        self.mergeable.insert(name, members);
    }

    /// Returns what it exports.
    fn namespace_statement(&mut self, statement: &Statement<'a>) -> Vec<Member<'a>> {
        self.visit_statement(statement);
        let Statement::ExportDeclaration(export) = statement else { return Vec::new() };
        if is_only_a_type(statement) {
            return Vec::new();
        }
        self.edits.erase(self.edits.token_at(export.span.start));
        let members = members_of(&export.declaration);
        for member in &members {
            self.edits.insert(export.span.end, export_code(member));
        }
        members
    }
}
