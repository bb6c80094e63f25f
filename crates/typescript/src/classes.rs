//! Erases the modifiers and the abstract members of classes, and spells out their parameter properties.

use oxc_ast::ast::*;
use oxc_ast_visit::{Visit, walk};
use oxc_span::{GetSpan, Span};

use crate::eraser::Eraser;

pub const MODIFIERS: &[&str] = &["public", "protected", "private", "readonly", "override"];

/// The names of the parameters that are also properties, as in `constructor(private x: number)`.
fn parameter_properties<'a>(constructor: &Function<'a>) -> Vec<&'a str> {
    let mut names = Vec::new();
    for parameter in &constructor.params.items {
        if (parameter.accessibility.is_some() || parameter.readonly || parameter.r#override)
            && let BindingPattern::BindingIdentifier(id) = &parameter.pattern
        {
            names.push(id.name.as_str());
        }
    }
    names
}

fn constructor_of<'a, 'b>(element: &'b ClassElement<'a>) -> Option<&'b Function<'a>> {
    match element {
        ClassElement::MethodDefinition(method) if method.kind == MethodDefinitionKind::Constructor => {
            Some(&method.value)
        }
        _ => None,
    }
}

fn is_only_a_type(element: &ClassElement) -> bool {
    match element {
        ClassElement::MethodDefinition(method) => method.value.body.is_none(),
        ClassElement::PropertyDefinition(property) => {
            property.declare || property.r#type == PropertyDefinitionType::TSAbstractPropertyDefinition
        }
        ClassElement::AccessorProperty(property) => property.r#type.is_abstract(),
        ClassElement::TSIndexSignature(_) => true,
        ClassElement::StaticBlock(_) => false,
    }
}

fn is_super_call(statement: &Statement) -> bool {
    matches!(statement, Statement::ExpressionStatement(it) if it.expression.is_super_call_expression())
}

impl<'a> Eraser<'a> {
    pub fn class(&mut self, class: &Class<'a>) {
        if class.r#abstract {
            self.edits.erase(self.edits.token_at(class.span.start));
        }
        if let Some(last) = class.implements.last() {
            let mut keyword = self.edits.token_at(end_of_head(class));
            if self.edits.text(keyword) == "class" {
                keyword = self.edits.token_at(keyword.end);
            }
            self.edits.erase(keyword.merge(last.span));
        }
        for constructor in class.body.body.iter().filter_map(constructor_of) {
            for name in parameter_properties(constructor) {
                self.edits.insert(class.body.span.start + 1, format!("{name};"));
            }
        }
        walk::walk_class(self, class);
    }

    pub fn class_element(&mut self, element: &ClassElement<'a>) {
        let span = element.span();
        if is_only_a_type(element) {
            return self.edits.replace(span, ";");
        }
        if let Some(key) = element.property_key() {
            self.edits.erase_tokens(Span::new(span.start, key.span().start), MODIFIERS);
        }
        match element {
            ClassElement::MethodDefinition(method) => {
                self.erase_mark(&method.key, method.computed);
                self.visit_method_definition(method);
            }
            ClassElement::PropertyDefinition(property) => {
                if property.optional || property.definite {
                    self.erase_mark(&property.key, property.computed);
                }
                self.visit_property_definition(property);
                self.end_with_semicolon(span);
            }
            ClassElement::AccessorProperty(_) => {
                self.refuse(span, "Node cannot run `accessor`; write a getter and a setter");
            }
            _ => walk::walk_class_element(self, element),
        }
        if let Some(constructor) = constructor_of(element) {
            self.assign_parameter_properties(constructor);
        }
    }

    /// The `?` or `!` after a member's name.
    fn erase_mark(&mut self, key: &PropertyKey, is_computed: bool) {
        let mut mark = self.edits.token_at(key.span().end);
        if is_computed {
            mark = self.edits.token_at(mark.end);
        }
        self.edits.erase_tokens(mark, &["?", "!"]);
    }

    fn assign_parameter_properties(&mut self, constructor: &Function<'a>) {
        let Some(body) = &constructor.body else { return };
        // TypeScript allows these only if `super(...)` is a statement of the constructor itself.
        let super_call = body.statements.iter().find(|statement| is_super_call(statement));
        let at = super_call.map_or(body.span.start + 1, |call| call.span().end);
        for name in parameter_properties(constructor) {
            self.edits.insert(at, format!("this.{name}={name};"));
        }
    }
}

/// Where the last part before `implements` ends, or the start of a class that has none.
fn end_of_head(class: &Class) -> u32 {
    if let Some(heritage) = &class.heritage {
        return heritage.type_arguments.as_ref().map_or(heritage.expression.span(), |types| types.span).end;
    }
    if let Some(types) = &class.type_parameters {
        return types.span.end;
    }
    class.id.as_ref().map_or(class.span.start, |id| id.span.end)
}
