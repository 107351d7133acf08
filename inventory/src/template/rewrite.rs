//! Edits a template's source where minijinja has no hook, so that it behaves as in Ansible:
//!
//! - `~` and `%` make text of their operands as `{{ }}` does, and `%` formats text;
//! - `<` and its kin refuse to compare text with a number;
//! - `a.b.c | default(1)` and `a.b.c is defined` allow `a.b` to be undefined;
//! - a map keeps the order of its keys, and lists and maps can be changed.
//!
//! The parser's spans are exact at their ends, and at their starts only for operators and literals.

use std::{collections::HashSet, ops::Range};

use minijinja::{
    machinery::{
        Span, Token,
        ast::{BinOp, BinOpKind, Call, CallArg, Expr, Spanned, Stmt},
        parse, tokenize,
    },
    syntax::SyntaxConfig,
};

use super::{
    collections::{CHANGING_METHODS, LIST, MAP, OWN},
    methods::GET,
    text::{CONCATENATE, PERCENT},
};

/// A chain such as `a.b.c` is parsed without recursion, so it can be longer than the stack is deep.
const MAX_DEPTH: usize = 400;

pub struct Rewritten<'a> {
    original: &'a str,
    /// In order. None overlaps another.
    edits: Vec<(Range<usize>, String)>,
}

impl<'a> Rewritten<'a> {
    pub fn unchanged(original: &'a str) -> Self {
        Self { original, edits: Vec::new() }
    }

    /// Leaves a template with errors as it is.
    pub fn of(original: &'a str, syntax: &SyntaxConfig) -> Self {
        let Ok(template) = parse(original, "", syntax.clone()) else { return Self::unchanged(original) };
        let tokens = tokenize(original, false, syntax.clone()).flatten().collect();
        let mut editor = Editor { original, tokens, edits: Vec::new(), changed: None, found: None, depth: 0 };
        editor.statement(&template);
        if editor.found.is_some() {
            editor = Editor { edits: Vec::new(), changed: editor.found.take(), ..editor };
            editor.statement(&template);
        }
        // Stable, so that insertions at one place stay nested as they were made.
        editor.edits.sort_by_key(|(range, _)| (range.start, range.end));
        Self { original, edits: editor.edits }
    }

    pub fn text(&self) -> String {
        let (mut text, mut done) = (String::new(), 0);
        for (range, new) in &self.edits {
            text.extend([self.original.get(done..range.start).unwrap_or_default(), new]);
            done = range.end;
        }
        text + self.original.get(done..).unwrap_or_default()
    }

    pub fn original_offset(&self, offset: usize) -> usize {
        let (mut added, mut removed) = (0, 0);
        for (range, new) in &self.edits {
            let start = range.start + added - removed;
            if offset < start + new.len() {
                return range.start.min(offset + removed - added);
            }
            (added, removed) = (added + new.len(), removed + range.len());
        }
        offset + removed - added
    }
}

struct Editor<'a> {
    original: &'a str,
    tokens: Vec<(Token<'a>, Span)>,
    edits: Vec<(Range<usize>, String)>,
    /// The variables that the template changes, if it calls a method such as `append` at all. Known in the second pass.
    changed: Option<HashSet<&'a str>>,
    /// The same, as the first pass finds them.
    found: Option<HashSet<&'a str>>,
    depth: usize,
}

fn range(span: Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

fn end(expression: &Expr<'_>) -> usize {
    range(expression.span()).end
}

impl<'a> Editor<'a> {
    fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.edits.push((at..at, text.into()));
    }

    fn first_token(&self, from: usize, is_wanted: impl Fn(&Token<'_>) -> bool) -> Option<usize> {
        let start = self.tokens.partition_point(|(_, span)| range(*span).start < from);
        (start..self.tokens.len()).find(|index| is_wanted(&self.tokens[*index].0))
    }

    fn replace_first(&mut self, from: usize, is_wanted: impl Fn(&Token<'_>) -> bool, text: impl Into<String>) {
        self.edits.extend(self.first_token(from, is_wanted).map(|index| (range(self.tokens[index].1), text.into())));
    }

    fn statements(&mut self, statements: &[Stmt<'a>]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn expressions<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr<'a>>)
    where
        'a: 'e,
    {
        expressions.into_iter().for_each(|expression| self.expression(expression, false));
    }

    fn statement(&mut self, statement: &Stmt<'a>) {
        let (expressions, bodies): (Vec<&Expr<'a>>, Vec<&[Stmt<'a>]>) = match statement {
            Stmt::Template(it) => (vec![], vec![&it.children]),
            Stmt::EmitExpr(it) => (vec![&it.expr], vec![]),
            Stmt::ForLoop(it) => {
                ([&it.iter].into_iter().chain(&it.filter_expr).collect(), vec![&it.body, &it.else_body])
            }
            Stmt::IfCond(it) => (vec![&it.expr], vec![&it.true_body, &it.false_body]),
            Stmt::WithBlock(it) => (it.assignments.iter().map(|(_, value)| value).collect(), vec![&it.body]),
            Stmt::Set(it) => return self.assignment(&it.target, &it.expr),
            Stmt::SetBlock(it) => (it.filter.iter().collect(), vec![&it.body]),
            Stmt::AutoEscape(it) => (vec![&it.enabled], vec![&it.body]),
            Stmt::FilterBlock(it) => (vec![&it.filter], vec![&it.body]),
            Stmt::Block(it) => (vec![], vec![&it.body]),
            Stmt::Import(it) => (vec![&it.expr], vec![]),
            Stmt::FromImport(it) => (vec![&it.expr], vec![]),
            Stmt::Extends(it) => (vec![&it.name], vec![]),
            Stmt::Include(it) => (vec![&it.name], vec![]),
            Stmt::Macro(it) => (it.defaults.iter().collect(), vec![&it.body]),
            Stmt::CallBlock(it) => {
                self.call(&it.call);
                (it.macro_decl.defaults.iter().collect(), vec![&it.macro_decl.body])
            }
            Stmt::Do(it) => return self.call(&it.call),
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => return,
        };
        self.expressions(expressions);
        bodies.into_iter().for_each(|body| self.statements(body));
    }

    /// A variable that is changed gets a copy that can be. So does a sum or a slice, which is only a view of its parts.
    fn assignment(&mut self, target: &Expr<'a>, value: &Expr<'a>) {
        let needs_copy = self.changed.as_ref().is_some_and(|changed| match value {
            Expr::Slice(_) => true,
            Expr::BinOp(it) if matches!(it.op, BinOpKind::Add) => true,
            _ => root(target).is_some_and(|name| changed.contains(name)),
        });
        let assign = self.first_token(end(target), |token| matches!(token, Token::Assign));
        let last = self.first_token(end(value), |token| matches!(token, Token::BlockEnd)).map(|index| index - 1);
        let Some((assign, last)) = assign.zip(last).filter(|_| needs_copy) else {
            return self.expression(value, false);
        };
        self.insert(range(self.tokens[assign].1).end, "(");
        self.expression(value, false);
        self.insert(range(self.tokens[last].1).end, format!(")|{OWN}"));
    }

    fn arguments(&mut self, arguments: &[CallArg<'a>]) {
        for CallArg::Pos(it) | CallArg::Kwarg(_, it) | CallArg::PosSplat(it) | CallArg::KwargSplat(it) in arguments {
            self.expression(it, false);
        }
    }

    fn call(&mut self, call: &Call<'a>) {
        if let Expr::GetAttr(method) = &call.expr
            && CHANGING_METHODS.contains(&method.name)
        {
            self.found.get_or_insert_default().extend(root(&method.expr));
        }
        self.expression(&call.expr, false);
        self.arguments(&call.args);
    }

    /// `may_be_missing` is for what `default` or `defined` is applied to.
    fn expression(&mut self, expression: &Expr<'a>, may_be_missing: bool) {
        if self.depth == MAX_DEPTH {
            return self.insert(end(expression), " this expression is too long");
        }
        self.depth += 1;
        let span = range(expression.span());
        match expression {
            Expr::Var(_) | Expr::Const(_) => {}
            Expr::Slice(it) => {
                self.expressions([&it.expr].into_iter().chain(&it.start).chain(&it.stop).chain(&it.step))
            }
            Expr::UnaryOp(it) => self.expression(&it.expr, false),
            Expr::BinOp(it) => self.operation(it),
            Expr::Compare(it) => self.expressions([&it.expr].into_iter().chain(it.ops.iter().map(|op| &op.expr))),
            Expr::IfExpr(it) => self.expressions([&it.true_expr, &it.test_expr].into_iter().chain(&it.false_expr)),
            Expr::Filter(it) => {
                it.expr.iter().for_each(|input| self.expression(input, matches!(it.name, "default" | "d")));
                self.arguments(&it.args);
            }
            Expr::Test(it) => {
                self.expression(&it.expr, matches!(it.name, "defined" | "undefined"));
                self.arguments(&it.args);
            }
            Expr::GetAttr(it) => {
                self.expression(&it.expr, may_be_missing);
                if may_be_missing {
                    self.edits.push((span.end - it.name.len()..span.end, format!("{GET}('{}')", it.name)));
                }
            }
            Expr::GetItem(it) if may_be_missing => {
                self.expression(&it.expr, true);
                let is_opening = |token: &Token<'_>| matches!(token, Token::BracketOpen | Token::Dot);
                self.replace_first(end(&it.expr), is_opening, format!(".{GET}("));
                self.expression(&it.subscript_expr, false);
                // `a.0` has no bracket.
                let bracket = usize::from(self.original[..span.end].ends_with(']'));
                self.edits.push((span.end - bracket..span.end, ")".into()));
            }
            Expr::GetItem(it) => self.expressions([&it.expr, &it.subscript_expr]),
            Expr::Call(it) => self.call(it),
            Expr::Tuple(it) => self.expressions(&it.items),
            Expr::List(it) => {
                self.expressions(&it.items);
                if self.changed.is_some() && self.original[..span.end].ends_with(']') {
                    self.insert(span.end, format!(".{LIST}()"));
                }
            }
            Expr::Map(it) => {
                self.edits.push((span.start..span.start + 1, "[".into()));
                for (key, value) in it.keys.iter().zip(&it.values) {
                    self.expressions([key, value]);
                    self.replace_first(end(key), |token| matches!(token, Token::Colon), ",");
                }
                self.edits.push((span.end - 1..span.end, format!("].{MAP}()")));
            }
        }
        self.depth -= 1;
    }

    /// `a ~ b ~ c` becomes `((a)|filter(b, c))`.
    fn operation(&mut self, operation: &Spanned<BinOp<'a>>) {
        let filter = match operation.op {
            BinOpKind::Concat => CONCATENATE,
            BinOpKind::Rem => PERCENT,
            BinOpKind::Lt => "_lt",
            BinOpKind::Lte => "_le",
            BinOpKind::Gt => "_gt",
            BinOpKind::Gte => "_ge",
            _ => return self.expressions([&operation.left, &operation.right]),
        };
        let mut span = range(operation.span());
        // A comparison's span starts at the token before it.
        if ![CONCATENATE, PERCENT].contains(&filter) {
            span.start =
                self.first_token(span.start + 1, |_| true).map_or(span.start, |it| range(self.tokens[it].1).start);
        }
        let (mut first, mut rest) = (&operation.left, vec![&operation.right]);
        while let Expr::BinOp(inner) = first
            && matches!((&inner.op, filter), (BinOpKind::Concat, CONCATENATE))
            && range(inner.span()).start == span.start
        {
            rest.push(&inner.right);
            first = &inner.left;
        }
        self.insert(span.start, "((");
        self.expression(first, false);
        let (mut before, mut separator) = (first, format!(")|{filter}("));
        for operand in rest.into_iter().rev() {
            let separator = std::mem::replace(&mut separator, ",".into());
            self.replace_first(
                end(before),
                |token| matches!(token, Token::Tilde | Token::Mod | Token::Lt | Token::Lte | Token::Gt | Token::Gte),
                separator,
            );
            self.expression(operand, false);
            before = operand;
        }
        self.insert(span.end, "))");
    }
}

/// The variable at the start of `a.b[c]`.
fn root<'a>(mut expression: &Expr<'a>) -> Option<&'a str> {
    loop {
        expression = match expression {
            Expr::Var(variable) => return Some(variable.id),
            Expr::GetAttr(it) => &it.expr,
            Expr::GetItem(it) => &it.expr,
            _ => return None,
        };
    }
}
