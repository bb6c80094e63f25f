//! Spells out enums. Each member is also a constant, so that later members can use its name.

use oxc_ast::ast::*;
use oxc_ast_visit::Visit;
use oxc_span::{GetSpan, Span};
use oxc_syntax::identifier::is_identifier_name;
use oxc_syntax::keyword::is_reserved_keyword;

use crate::eraser::{Eraser, Member};

/// A number also leads back to its name.
const ADD: &str = "let $last=-1;const $add=(name,value)=>{$members[name]=value;\
                   if(typeof value!==\"string\")$members[value]=name;return $last=value};";

fn can_be_variable(name: &str) -> bool {
    is_identifier_name(name) && !is_reserved_keyword(name) && !matches!(name, "arguments" | "eval")
}

impl<'a> Eraser<'a> {
    pub fn enumeration(&mut self, declaration: &TSEnumDeclaration<'a>) {
        let name = declaration.id.name.as_str();
        let body = declaration.body.span;
        let opening = self.open_members(name);
        self.edits.replace(Span::new(declaration.span.start, body.start + 1), opening + ADD);
        for member in &declaration.body.members {
            let member_name = member.id.static_name().as_str();
            let id = member.id.span();
            let (key, target) = if can_be_variable(member_name) {
                self.mergeable
                    .entry(name)
                    .or_default()
                    .push(Member { name: member_name, ..Member::default() });
                (format!("\"{member_name}\""), format!("const {member_name}="))
            } else if let TSEnumMemberName::Identifier(_) = member.id {
                (format!("\"{member_name}\""), String::new())
            } else {
                (self.edits.text(id).into(), String::new())
            };
            if let Some(value) = &member.initializer {
                self.edits.replace(
                    Span::new(member.span.start, value.span().start),
                    format!("{target}$add({key},"),
                );
                self.visit_expression(value);
                self.edits.insert(member.span.end, ");");
            } else {
                self.edits.replace(member.span, format!("{target}$add({key},$last+1);"));
            }
            self.edits.erase_tokens(self.edits.token_at(member.span.end), &[","]);
        }
        self.close_members(name, body.end);
    }
}
