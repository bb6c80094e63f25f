//! Walks the syntax tree, and erases what only describes types.

use oxc_allocator::Vec as ArenaVec;
use oxc_ast::ast::*;
use oxc_ast_visit::{Visit, walk};
use oxc_span::{GetSpan, Span};

use crate::classes::MODIFIERS;
use crate::eraser::{Eraser, is_only_a_type};

/// Whether the statement ends with a semicolon, written or not.
fn takes_semicolon(statement: &Statement) -> bool {
    match statement {
        Statement::ExportDeclaration(export) => {
            matches!(export.declaration, Declaration::VariableDeclaration(_))
        }
        Statement::ExportDefaultDeclaration(export) => export.declaration.is_expression(),
        Statement::ExpressionStatement(_)
        | Statement::VariableDeclaration(_)
        | Statement::ReturnStatement(_)
        | Statement::ThrowStatement(_)
        | Statement::TSExportAssignment(_) => true,
        _ => false,
    }
}

impl<'a> Visit<'a> for Eraser<'a> {
    fn visit_statements(&mut self, statements: &ArenaVec<'a, Statement<'a>>) {
        let outer = std::mem::take(&mut self.mergeable);
        walk::walk_statements(self, statements);
        self.mergeable = outer;
    }

    fn visit_statement(&mut self, statement: &Statement<'a>) {
        if is_only_a_type(statement) {
            return self.edits.replace(statement.span(), ";");
        }
        walk::walk_statement(self, statement);
        if takes_semicolon(statement) {
            self.end_with_semicolon(statement.span());
        }
    }

    fn visit_declaration(&mut self, declaration: &Declaration<'a>) {
        if let Declaration::FunctionDeclaration(_) | Declaration::ClassDeclaration(_) = declaration
            && let Some(id) = declaration.id()
        {
            self.mergeable.entry(id.name.as_str()).or_default();
        }
        walk::walk_declaration(self, declaration);
    }

    fn visit_export_declaration(&mut self, export: &ExportDeclaration<'a>) {
        // These become several statements, and a cell's exports go nowhere.
        if export.declaration.is_typescript_syntax() {
            self.edits.erase(self.edits.token_at(export.span.start));
        }
        walk::walk_export_declaration(self, export);
    }

    fn visit_ts_type_annotation(&mut self, annotation: &TSTypeAnnotation<'a>) {
        self.edits.erase(annotation.span);
    }

    fn visit_ts_type_parameter_declaration(&mut self, parameters: &TSTypeParameterDeclaration<'a>) {
        self.edits.erase(parameters.span);
    }

    fn visit_ts_type_parameter_instantiation(&mut self, arguments: &TSTypeParameterInstantiation<'a>) {
        self.edits.erase(arguments.span);
    }

    fn visit_ts_as_expression(&mut self, cast: &TSAsExpression<'a>) {
        self.visit_expression(&cast.expression);
        self.edits.erase(Span::new(cast.expression.span().end, cast.span.end));
    }

    fn visit_ts_satisfies_expression(&mut self, check: &TSSatisfiesExpression<'a>) {
        self.visit_expression(&check.expression);
        self.edits.erase(Span::new(check.expression.span().end, check.span.end));
    }

    fn visit_ts_type_assertion(&mut self, cast: &TSTypeAssertion<'a>) {
        self.edits.replace(Span::new(cast.span.start, cast.expression.span().start), "(");
        self.visit_expression(&cast.expression);
        self.edits.insert(cast.span.end, ")");
    }

    fn visit_ts_non_null_expression(&mut self, assertion: &TSNonNullExpression<'a>) {
        self.visit_expression(&assertion.expression);
        self.edits.erase(Span::sized(assertion.span.end - 1, 1));
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        if declarator.definite
            && let Some(annotation) = &declarator.type_annotation
        {
            self.edits.erase_tokens(Span::new(declarator.span.start, annotation.span.start), &["!"]);
        }
        walk::walk_variable_declarator(self, declarator);
    }

    fn visit_ts_this_parameter(&mut self, parameter: &TSThisParameter<'a>) {
        self.edits.erase_item(parameter.span);
    }

    fn visit_formal_parameter(&mut self, parameter: &FormalParameter<'a>) {
        let pattern = parameter.pattern.span();
        self.edits.erase_tokens(Span::new(parameter.span.start, pattern.start), MODIFIERS);
        if parameter.optional {
            self.edits.erase(self.edits.token_at(pattern.end));
        }
        walk::walk_formal_parameter(self, parameter);
    }

    /// No line may end after `async` or `return`, or before `=>`. So the parentheses take the places of the types.
    fn visit_arrow_function_expression(&mut self, arrow: &ArrowFunctionExpression<'a>) {
        let parameters = arrow.params.span;
        if let Some(types) = &arrow.type_parameters {
            self.edits.replace(Span::new(types.span.start, parameters.start + 1), "(");
        }
        self.visit_formal_parameters(&arrow.params);
        if let Some(returned) = &arrow.return_type {
            self.edits.erase(Span::new(parameters.end - 1, returned.span.end));
            self.edits.insert(returned.span.end, ")");
        }
        self.visit_arrow_function_body(&arrow.body);
    }

    fn visit_import_specifier(&mut self, specifier: &ImportSpecifier<'a>) {
        if specifier.import_kind.is_type() {
            self.edits.erase_item(specifier.span);
        }
    }

    fn visit_export_specifier(&mut self, specifier: &ExportSpecifier<'a>) {
        if specifier.export_kind.is_type() {
            self.edits.erase_item(specifier.span);
        }
    }

    fn visit_ts_import_equals_declaration(&mut self, import: &TSImportEqualsDeclaration<'a>) {
        self.edits.replace(self.edits.token_at(import.span.start), "const");
        self.end_with_semicolon(import.span);
    }

    fn visit_ts_export_assignment(&mut self, export: &TSExportAssignment<'a>) {
        self.edits.replace(self.edits.token_at(export.span.start), "module.exports");
        self.visit_expression(&export.expression);
    }

    fn visit_identifier_reference(&mut self, reference: &IdentifierReference<'a>) {
        let name = reference.name.as_str();
        if let Some((namespace, _)) = self.out_of_reach.iter().find(|(_, variable)| *variable == name) {
            let message =
                format!("{name} is a variable of another block of {namespace}; write {namespace}.{name}");
            self.refuse(reference.span, message);
        }
    }

    fn visit_decorator(&mut self, decorator: &Decorator<'a>) {
        self.refuse(decorator.span, "Node cannot run decorators; call the decorator as a function");
    }

    fn visit_class(&mut self, class: &Class<'a>) {
        self.class(class);
    }

    fn visit_class_element(&mut self, element: &ClassElement<'a>) {
        self.class_element(element);
    }

    fn visit_ts_enum_declaration(&mut self, declaration: &TSEnumDeclaration<'a>) {
        self.enumeration(declaration);
    }

    fn visit_ts_namespace_declaration(&mut self, namespace: &TSNamespaceDeclaration<'a>) {
        self.namespace(namespace);
    }
}
